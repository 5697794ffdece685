package evidence_test

import (
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/procwitness/procwitness/evidence"
)

func verified(name string) *evidence.Bundle {
	data, err := os.ReadFile("../testdata/golden/1/" + name)
	if err != nil {
		log.Fatal(err)
	}
	b, err := evidence.Verify(data, evidence.VerifyOptions{})
	if err != nil {
		log.Fatal(err)
	}
	return b
}

func ExampleVerify() {
	data, err := os.ReadFile("../testdata/golden/1/alert.json")
	if err != nil {
		log.Fatal(err)
	}
	b, err := evidence.Verify(data, evidence.VerifyOptions{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(b.Subject.Kind, b.Completeness)

	_, err = evidence.Verify(data, evidence.VerifyOptions{MaxAge: time.Hour, Now: b.FinishedAt.Add(2 * time.Hour)})
	if refusal, ok := errors.AsType[*evidence.Refusal](err); ok {
		fmt.Println(refusal.Violations[0].Rule)
	}
	// Output:
	// alert_delivery partial
	// seal.age
}

func ExampleContract_Seal() {
	now := time.Now()
	b := &evidence.Bundle{
		Subject:   evidence.Subject{Kind: evidence.SubjectAlertDelivery, Fingerprint: "7b3c", Receiver: "pager", RouteGeneration: "41"},
		StartedAt: now, FinishedAt: now,
		Universe: evidence.Universe{
			Selector: "fingerprint=7b3c", ExpectedCount: new(1), ObservedCount: 1, TerminationReason: evidence.Exhausted,
			CoverageSurfaces: []string{"prometheus.alerts"},
		},
		Transition: evidence.Transition{Name: "TRACE_ALERT_DELIVERY", SuccessReceipt: "acknowledgement"},
		Receipts:   []evidence.Receipt{{Kind: "acknowledgement", At: now, Evidence: []string{"prometheus.alerts"}}},
	}
	b.Surfaces = []evidence.Surface{{
		ID: "prometheus.alerts", Source: "GET /api/v1/alerts", Authority: "prometheus", Status: evidence.StatusOK,
		DeadlineUS: 5_000_000, Artifact: b.Attach([]byte("DiskStalled firing\n"), false),
	}}

	// A firing alert cannot show that anyone acknowledged it.
	_, err := evidence.BuiltinContract().Seal(b, nil)
	if refusal, ok := errors.AsType[*evidence.Refusal](err); ok {
		fmt.Println(refusal.Violations[0].Rule)
	}
	b.Receipts[0].Kind = "prometheus_firing"
	_, err = evidence.BuiltinContract().Seal(b, nil)
	fmt.Println(b.Completeness, err)
	// Output:
	// receipt.unrelated
	// complete <nil>
}

func ExampleContract_Prove() {
	b := verified("merge.json")
	fmt.Println(b.Transition.Name, "is", evidence.BuiltinContract().Prove(b))
	// Output: SHA_FENCED_MERGE is not complete: receipt merge_receipt is missing
}

func ExampleNewHandoff() {
	h, err := evidence.NewHandoff(verified("alert.json"), evidence.HandoffOptions{URI: "s3://incidents/alert.json"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(h.Hypotheses[0].Statement)
	fmt.Println("first missing edge:", *h.Programme.FirstMissingEdge)
	// Output:
	// No route matches the team label of the alert
	// first missing edge: route
}

func ExampleCompare() {
	_, err := evidence.Compare(verified("process.json"), verified("alert.json"), nil)
	if changed, ok := errors.AsType[*evidence.SubjectChangedError](err); ok {
		fmt.Println(changed.Fields)
	}
	// Output: [kind]
}
