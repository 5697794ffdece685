package incident

import (
	"context"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/request"
	"github.com/procwitness/procwitness/internal/text"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// hostBundle returns the raw bundle of an idle host.
func hostBundle(host, boot, selector string) *evidence.Bundle {
	now := time.Now()
	b := &evidence.Bundle{
		Subject: evidence.Subject{Kind: evidence.SubjectHost, Host: host, BootID: boot}, StartedAt: now, FinishedAt: now,
		Collector:  &evidence.Collector{PIDNamespace: "pid:[1]"},
		Universe:   evidence.Universe{Selector: selector, ExpectedCount: new(0), TerminationReason: evidence.Exhausted},
		Diagnosis:  &evidence.Diagnosis{Kind: evidence.KindIdle, Summary: "Nothing is stuck"},
		Transition: evidence.Transition{Name: discriminate, SuccessReceipt: "follow_up_bundle"},
	}
	b.Surfaces = []evidence.Surface{{
		ID: bootSurface, Source: "/proc", Authority: "kernel", Status: evidence.StatusOK, DeadlineUS: 1, Artifact: b.Attach([]byte(boot), false),
	}}
	return b
}

func sealed(b *evidence.Bundle) *evidence.Bundle {
	return must(evidence.Verify(must(evidence.BuiltinContract().Seal(b, nil)), evidence.VerifyOptions{}))
}

func TestEverySelectorLeadsBackToItsRequest(t *testing.T) {
	for selector, want := range map[string]collector.Request{
		"unit=a.service": {Unit: "a.service"}, `cgroup=/a\x5cx2db`: {Cgroup: `/a\x2db`}, `name=a b=\xff`: {Name: "a b=\xff"},
		"port=80": {Port: 80}, "tree=7": {Tree: 7}, "pids=1,2": {PIDs: []int{1, 2}}, "pod=n/p": {Pod: "n/p"}, "container=c": {Container: "c"},
		"pod=n/p container=c": {Pod: "n/p", Container: "c"}, "connection=7:3": {Connection: "7:3"}, "peer=[::1]:5": {Peer: "[::1]:5"},
	} {
		if got, err := PlanOf(hostBundle("h", "b", selector)); err != nil || !reflect.DeepEqual(got, request.Plan{Request: want}) {
			t.Errorf("%s: %+v, %v", selector, got, err)
		}
	}
	for _, selector := range []string{"port=x", "pids=1,", "what I looked at", "chain from pid=1 on a"} {
		if _, err := PlanOf(hostBundle("h", "b", selector)); err == nil {
			t.Errorf("%s is taken", selector)
		}
	}
}

func FuzzUnescape(f *testing.F) {
	f.Add("a\\x2d\xff\\")
	f.Add(`\x\x+1\x4`)
	f.Fuzz(func(t *testing.T, s string) {
		if _, got := unescape(s), unescape(text.Escape(s)); got != s {
			t.Errorf("%q came back as %q", s, got)
		}
	})
}

func TestAttachmentsAreRedactedAndBounded(t *testing.T) {
	const head = "9fceb02d0ae598e95dc970b74767f19372d61af8"
	fields := map[string]string{"repo": "a/b", "pr": "7", "head": head, "base": "b", "run_id": "1", "run_attempt": "1"}
	attach := func(content string) (evidence.Surface, string) {
		next := must(must(Start("workflow_transaction", fields, "", nil)).Take(Attach{Reading: must(Text("x", content))}, nil, ""))
		s := next.Bundle.Surfaces[0]
		if s.Artifact == nil {
			return s, ""
		}
		return s, string(must(next.Bundle.Artifacts[s.Artifact.Digest].Bytes()))
	}
	_, got := attach("it's \x1b[32mgreen\x1b[0m at " + head + "\r\nrun --password hunter2\nDSN postgres://u:hunter2@db/x\ntoken=" + head +
		"\nghp_A1b2C3d4E5f6G7h8I9j0K1l2\n-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----\nend\n")
	if !strings.HasPrefix(got, "it's green at "+head+"\r\n") || !strings.HasSuffix(got, "\nend\n") || strings.Count(got, head) != 1 ||
		strings.Contains(got, "hunter2") || strings.Contains(got, "A1b2") {
		t.Errorf("%q", got)
	}
	if s, got := attach(strings.Repeat("word word word\n", 80_000)); s.Status != evidence.StatusTruncated || !s.Artifact.Truncated || len(got) > MaxAttachment {
		t.Errorf("%+v", s)
	}
	if s, got := attach("\x7fELF\x00\x01\x02 hunter2"); s.Status != evidence.StatusUnsupported || got != "" {
		t.Errorf("%+v", s)
	}
}

func TestAFailedAttachmentWithholdsIdleUntilItIsReplaced(t *testing.T) {
	before := sealed(hostBundle("h", "b", "triage"))
	untouched := string(must(evidence.Marshal(before)))
	hung := &Reading{From: "command", Name: "df", Source: "df", Status: evidence.StatusTimeout, Reason: "deadline"}
	b := must(Amend(before, nil).Take(Attach{Reading: hung}, nil, "")).Bundle
	if b.Completeness != evidence.Partial || b.Diagnosis.Kind != evidence.KindUnclassified || string(must(evidence.Marshal(before))) != untouched {
		t.Errorf("%s, %+v", b.Completeness, b.Diagnosis)
	}
	b = must(Amend(b, nil).Take(Attach{ID: "df", Reading: must(Text("df", "fine"))}, nil, "")).Bundle
	if b.Completeness != evidence.Complete || !reflect.DeepEqual(b.Diagnosis.Summary, before.Diagnosis.Summary) || b.Diagnosis.Kind != evidence.KindIdle ||
		!b.FinishedAt.Equal(before.FinishedAt) {
		t.Errorf("%s, %+v", b.Completeness, b.Diagnosis)
	}
}

func TestOldReceiptsCloseNothingToday(t *testing.T) {
	d := must(Start("network_stream", map[string]string{"source": "a", "destination": "b", "protocol": "tcp", "flow_id": "1"}, "", nil))
	b := must(d.Take(Receipt{Kind: "integrity_proof", Attach: Attach{Reading: must(Text("fsck", "clean"))}}, nil, "")).Bundle
	if next := must(Amend(b, nil).Take(Transition{Name: "restore_redundancy"}, nil, "")); !next.Proof.Complete {
		t.Errorf("%+v", next.Proof)
	}
	late := Amend(b, nil)
	late.now = func() time.Time { return time.Now().Add(25 * time.Hour) }
	if _, err := late.Take(Transition{Name: "RESTORE_REDUNDANCY"}, nil, ""); err == nil || !strings.Contains(err.Error(), "stale") {
		t.Errorf("got %v", err)
	}
}

// Seen from elsewhere, every process would seem gone.
func TestGoneIsSaidOnlyFromTheSamePlace(t *testing.T) {
	before := sealed(hostBundle("db1", "boot1", "unit=app"))
	inContainer := hostBundle("db1", "boot1", "state=X")
	inContainer.Collector.PIDNamespace = "pid:[2]"
	for says, witness := range map[string]*evidence.Bundle{
		"Nothing is left of unit=app: no such target": hostBundle("db1", "boot1", "state=X"),
		"the host has booted since":                   hostBundle("db1", "boot2", "state=X"),
		"of another host":                             hostBundle("db2", "boot2", "state=X"),
		"another PID or time namespace":               inContainer,
	} {
		var got string
		err := Follow(t.Context(), before, must(PlanOf(before)), func(_ context.Context, plan request.Plan, emit collector.Emit) error {
			if !plan.Scan {
				return collector.ErrNoTarget
			}
			_, err := emit(witness)
			return err
		}, func(b *evidence.Bundle) (string, error) {
			got = sealed(b).Diagnosis.Summary
			return "", nil
		})
		if refused := strings.Contains(says, "another"); refused != (err != nil) {
			t.Errorf("%s: %v", says, err)
		} else if refused {
			got = err.Error()
		}
		if !strings.Contains(got, says) {
			t.Errorf("got %q, want %q", got, says)
		}
	}
}
