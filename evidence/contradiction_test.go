package evidence

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// proved returns a raw bundle of an idle process that holds every receipt of the contract, each from a surface of its
// own, and claims a closure. The names of those surfaces say nothing, so only the structure can give a lie away.
func proved(t Transition, closure string) *Bundle {
	b := stuck(1)
	b.Waits, b.Unknowns, b.Transition = nil, nil, t
	b.Diagnosis = &Diagnosis{Summary: "it is idle", Kind: KindIdle}
	addSurface(b, "planted", StatusOK)
	for i, spec := range BuiltinContract().spec.Receipts {
		if spec.LaterBundle {
			continue
		}
		id := "s" + itoa(i)
		addSurface(b, id, StatusOK)
		r := Receipt{Kind: spec.Name, At: noon, Evidence: []string{id}, Revision: "r1", State: "release"}
		if spec.AbsenceClaim {
			r.Claim = "absent"
			b.Claims = append(b.Claims, Claim{ID: r.Claim, Type: Absence, Statement: "no waiter", Evidence: r.Evidence, NegativeControl: new("planted")})
		}
		b.Receipts = append(b.Receipts, r)
	}
	b.Claims[0].Closure, b.Claims[0].Revision = closure, "r1"
	return b
}

func receipt(b *Bundle, kind string) *Receipt {
	return &b.Receipts[slices.IndexFunc(b.Receipts, func(r Receipt) bool { return r.Kind == kind })]
}

// everyProof returns each transition with each receipt that can prove it, and the closure of that.
func everyProof() (all []func() *Bundle) {
	c := BuiltinContract()
	for _, spec := range c.spec.Transitions {
		kinds := c.successReceipts(spec)
		if len(kinds) == 0 {
			kinds = []string{"acknowledgement", "consumer_acceptance", "journal"}
		}
		for _, kind := range kinds {
			t, closure, _ := c.ChooseTransition(new(Bundle), Transition{spec.Name, kind, "r1"}, "")
			all = append(all, func() *Bundle { return proved(t, closure) })
		}
	}
	return all
}

// wantVoid demands that Seal refuses b by a rule, and that as an earlier release sealed it, it verifies and proves nothing.
func wantVoid(t *testing.T, b *Bundle, rule string) {
	t.Helper()
	_, _, err := BuiltinContract().SealJSON(must(Marshal(b)), SealOptions{Dir: examplesDir})
	refusal, _ := errors.AsType[*Refusal](err)
	if refusal == nil || !slices.ContainsFunc(refusal.Violations, func(v Violation) bool { return v.Rule == rule }) {
		t.Fatalf("want a refusal by %s, got %v", rule, err)
	}
	opts := VerifyOptions{Dir: examplesDir}
	stored, err := Verify(forge(b), opts)
	if err != nil {
		t.Fatalf("a stored one does not verify: %v", err)
	}
	earlier := *stored
	earlier.Receipts, earlier.Claims, earlier.Seal = nil, nil, &Seal{ContractSHA256: stored.Seal.ContractSHA256, Digest: digestPrefix + hexSHA256(nil)}
	h, from, to := must(NewHandoff(stored, HandoffOptions{})), must(Compare(stored, stored, nil)), must(Compare(&earlier, stored, nil))
	if h.Receipt.Complete || from.Receipt.Complete || to.Receipt.Complete {
		t.Errorf("it is called complete: %s%s", h.JSON(), to.JSON())
	}
	for name, out := range map[string][]byte{
		"verification": NewVerification(stored, nil, opts).JSON(), "handoff": h.JSON(), "markdown": h.Markdown(),
		"diff": to.JSON(), "diff text": to.Text(), "diff from it": from.Text(),
	} {
		if !strings.Contains(string(out), rule) {
			t.Errorf("the %s does not name %s: %s", name, rule, out)
		}
	}
}

func TestEveryTransitionCanBeProved(t *testing.T) {
	for _, build := range everyProof() {
		if b := sealed(t, build()); !BuiltinContract().Prove(b).Complete {
			t.Errorf("%+v: %v", b.Transition, BuiltinContract().Prove(b))
		}
	}
	for _, kind := range BuiltinContract().ReceiptKinds() {
		if _, known := steps()[kind]; !known && kind != "follow_up_bundle" {
			t.Errorf("nothing says what can show %s", kind)
		}
	}
}

func TestFalseClosuresAreRefusedByName(t *testing.T) {
	closed := func(change func(*Bundle)) func() *Bundle {
		return func() *Bundle {
			b := proved(Transition{Name: "CLOSED", SuccessReceipt: "recurrence_control"}, "incident_closed")
			change(b)
			return b
		}
	}
	alerted := func(change func(*Bundle), surfaces ...string) func() *Bundle {
		return func() *Bundle {
			b := example("alert")
			addSurface(b, "a", StatusOK)
			addSurface(b, "b", StatusOK)
			b.Unknowns, b.Transition.Name, b.Claims[0].Closure = nil, "VERIFIED", "alerting_effective"
			b.Receipts = append(b.Receipts, Receipt{Kind: "receiver_delivery", At: noon, Evidence: surfaces[:1]},
				Receipt{Kind: "acknowledgement", At: noon, Evidence: surfaces[1:]})
			change(b)
			return b
		}
	}
	asIs := func(*Bundle) {}
	for name, tc := range map[string]struct {
		build func() *Bundle
		rule  string
	}{
		"the diagnosis is file_lock": {closed(func(b *Bundle) { b.Diagnosis, b.Waits = stuck(1).Diagnosis, stuck(1).Waits }), "receipt.contradicted"},
		"the diagnosis was removed":  {closed(func(b *Bundle) { b.Diagnosis, b.Waits = nil, stuck(1).Waits }), "receipt.contradicted"},
		"it names a culprit":         {closed(func(b *Bundle) { b.Diagnosis.Culprits = []Holder{{PID: 77}} }), "receipt.contradicted"},
		"a thread is stopped":        {closed(func(b *Bundle) { b.Diagnosis, b.Threads[0].State = nil, "T" }), "receipt.contradicted"},
		"the host has a cause": {closed(func(b *Bundle) {
			b.Subject = Subject{Kind: SubjectHost, Host: "db1", BootID: "b1"}
			addSurface(b, causesSurface, StatusOK)
			surface(b, causesSurface).Facts = jsontext.Value(`{"causes":[{"kind":"running","summary":"it spins"}]}`)
		}), "receipt.contradicted"},
		"any absence claim": {closed(func(b *Bundle) {
			r := receipt(b, "cause_absent")
			r.Claim, r.Evidence = "no_eio", []string{"host.kernel_log"}
		}), "receipt.unrelated"},
		"another reader's control": {closed(func(b *Bundle) { b.Claims[3].NegativeControl = new("host.kernel_log.control") }), "receipt.unrelated"},
		"a control that is a copy": {closed(func(b *Bundle) {
			surface(b, "planted").Artifact = surface(b, receipt(b, "cause_absent").Evidence[0]).Artifact
		}), "receipt.unrelated"},
		"an empty control file": {closed(func(b *Bundle) {
			s := surface(b, receipt(b, "recurrence_control").Evidence[0])
			s.Artifact, s.Reason = b.Attach(nil, false), "empty"
		}), "receipt.unrelated"},
		"an unknown blocks it": {closed(func(b *Bundle) {
			b.Unknowns, b.Transition.Name = stuck(1).Unknowns, "DISCRIMINATE"
		}), "closure.contradicted"},
		"both cite the firing alert":  {alerted(asIs, "prometheus.alerts", "prometheus.alerts"), "receipt.unrelated"},
		"and it has no receipt":       {alerted(func(b *Bundle) { b.Receipts = b.Receipts[2:] }, "prometheus.alerts", "a"), "receipt.unrelated"},
		"both cite a nameless one":    {alerted(asIs, "a", "a"), "closure.contradicted"},
		"a copy under another name":   {alerted(func(b *Bundle) { surface(b, "b").Artifact = surface(b, "a").Artifact }, "a", "b"), "receipt.unrelated"},
		"acknowledged before it came": {alerted(func(b *Bundle) { b.Receipts[3].At = noon.Add(-time.Hour) }, "a", "b"), "receipt.contradicted"},
		"not what was attached for it": {alerted(func(b *Bundle) {
			addSurface(b, "c", StatusOK)
			surface(b, "c").Facts = jsontext.Value(`{"attached":{"shows":["acknowledgement"]}}`)
		}, "a", "b"), "receipt.unrelated"},
		"a replica count for safe data": {func() *Bundle {
			b := example("transfer")
			addSurface(b, "volume.replica_count", StatusOK)
			b.Receipts[0].Evidence = []string{"volume.replica_count"}
			return b
		}, "receipt.unrelated"},
		"green checks for a merge": {func() *Bundle {
			b := example("merge")
			b.Receipts = append(b.Receipts, Receipt{Kind: "merge_receipt", At: noon, Evidence: []string{"forge.checks"}, Revision: "m"})
			return b
		}, "receipt.unrelated"},
		"another revision runs by now": {func() *Bundle {
			b := proved(Transition{"REALIZED", "live_identity", "r1"}, "runtime_realized")
			later := *receipt(b, "live_identity")
			later.At, later.Revision = noon.Add(time.Second), "r0"
			b.Receipts = append(b.Receipts, later)
			return b
		}, "receipt.contradicted"},
	} {
		t.Run(name, func(t *testing.T) { wantVoid(t, tc.build(), tc.rule) })
	}
	sealed(t, alerted(asIs, "a", "b")())

	b := must(Verify(forge(alerted(asIs, "a", "a")()), VerifyOptions{}))
	h := must(NewHandoff(b, HandoffOptions{}))
	if f := h.Facts[0]; f.Closure != "" || f.Contradicted != "alerting_effective" || h.Receipt.Status != ReceiptContradicted {
		t.Errorf("%s", h.JSON())
	}
}

// Steps that one system witnesses may share a surface. No others may, and the collector's surfaces show none.
func TestAReceiptThatIsPointedAtOtherSurfacesIsRefused(t *testing.T) {
	together := [][]string{
		{"alertmanager_receipt", "route"}, {"restore_proof", "integrity_proof"},
		strings.Fields("checks_green tests_at_head mutation_proof claim build execute terminal_classify disposition journal exact_head_base " +
			"policy_guards_generation shadow_row app_only_admission review_threads_holds classifier_lane writer_eligibility merge_receipt"),
	}
	random, proofs := rand.New(rand.NewPCG(17, 3)), everyProof()
	for round := range 300 {
		b := proofs[round%len(proofs)]()
		r := receipt(b, b.Transition.SuccessReceipt)
		if round >= 2*len(proofs) {
			r = &b.Receipts[random.IntN(len(b.Receipts))]
		}
		others := slices.DeleteFunc(slices.Clone(b.Surfaces), func(s Surface) bool {
			return slices.ContainsFunc(b.Receipts, func(other Receipt) bool {
				near := slices.ContainsFunc(together, func(kinds []string) bool { return slices.Contains(kinds, r.Kind) && slices.Contains(kinds, other.Kind) })
				return other.Evidence[0] == s.ID && (near || other.Kind == r.Kind)
			})
		})
		r.Evidence = nil
		for _, i := range random.Perm(len(others))[:1+random.IntN(3)] {
			r.Evidence = append(r.Evidence, others[i].ID)
		}
		if t.Logf("%s cites %q", r.Kind, r.Evidence); round%10 == 0 {
			wantVoid(t, b, "receipt.unrelated")
		} else if _, err := BuiltinContract().Seal(b, nil); err == nil || !strings.Contains(err.Error(), "[receipt.unrelated]") {
			t.Fatalf("got %v", err)
		}
	}
}
