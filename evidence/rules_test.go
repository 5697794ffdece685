package evidence

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// ruleCase changes a valid raw bundle so that it breaks one rule and no other.
type ruleCase struct {
	rule, pointer string
	base          string // an example, or "" for a stuck process
	breakIt       func(b *Bundle)
}

func ruleCases() []ruleCase {
	oldReceipt := noon.Add(-48 * time.Hour)
	return []ruleCase{
		{"bundle.schema", "/schema", "", func(b *Bundle) { b.Schema = "procwitness.bundle/2" }},
		{"template.unfilled", "/claims/0/statement", "alert", func(b *Bundle) { b.Claims[0].Statement = "<FILL IN: what>" }},
		{"subject.kind", "/subject/kind", "stream", func(b *Bundle) { b.Subject.Kind = "stream" }},
		{"subject.identity", "/subject/uid", "", func(b *Bundle) { b.Subject.UID = nil }},
		{"subject.identity", "/subject/volume", "", func(b *Bundle) { b.Subject.Volume = "v" }},
		{"subject.identity", "/subject/thread_start_ticks", "", func(b *Bundle) { b.Subject.Kind, b.Subject.TID = SubjectThread, 812 }},
		{"subject.identity", "/subject", "merge", func(b *Bundle) { b.Subject.PR = -1 }},
		{"subject.identity", "/subject/receiver", "alert", func(b *Bundle) { b.Subject.Receiver = " " }},
		{"subject.identity", "/subject/nodes/1", "transfer", func(b *Bundle) { b.Subject.Nodes[1] = "" }},
		{"subject.identity", "/links/0/subject/flow_id", "transfer", func(b *Bundle) { b.Links[0].Subject.FlowID = "" }},
		{"time.required", "/started_at", "", func(b *Bundle) { b.StartedAt = time.Time{} }},
		{"time.required", "/unknowns/0/deadline", "", func(b *Bundle) { b.Unknowns[0].Deadline = time.Time{} }},
		{"time.order", "/finished_at", "", func(b *Bundle) { b.FinishedAt = noon.Add(-time.Second) }},
		{"universe.selector", "/universe/selector", "", func(b *Bundle) { b.Universe.Selector = "" }},
		{"universe.selector_sha256", "/universe/selector_sha256", "", func(b *Bundle) { b.Universe.SelectorSHA256 = hexSHA256(nil) }},
		{"universe.expected_count", "/universe/expected_count_reason", "", func(b *Bundle) { b.Universe.ExpectedCount = nil }},
		{"universe.expected_count", "/universe/expected_count", "", func(b *Bundle) { b.Universe.ExpectedCount = new(-1) }},
		{"universe.observed_count", "/universe/observed_count", "", func(b *Bundle) { b.Threads[1].State = "" }},
		{"universe.observed_count", "/universe/observed_count", "", func(b *Bundle) { b.Universe.RanCount = 3 }},
		{"universe.termination", "/universe/termination_reason", "", func(b *Bundle) { b.Universe.TerminationReason = "done" }},
		{"universe.coverage", "/universe/coverage_surfaces", "", func(b *Bundle) { b.Universe.CoverageSurfaces = BuiltinContract().Coverage(SubjectProcess)[1:] }},
		{"universe.coverage", "/universe/coverage_surfaces", "alert", func(b *Bundle) { b.Universe.CoverageSurfaces = nil }},
		{"completeness.derived", "/completeness", "alert", func(b *Bundle) { b.Completeness = Complete }},
		{"completeness.derived", "/completeness", "", func(b *Bundle) { b.Completeness = Partial }},
		{"surface.id", "/surfaces/13/id", "", func(b *Bundle) { addSurface(b, "host.locks", StatusOK) }},
		{"surface.source", "/surfaces/0/source", "", func(b *Bundle) { b.Surfaces[0].Source = "" }},
		{"surface.authority", "/surfaces/0/authority", "", func(b *Bundle) { b.Surfaces[0].Authority = "" }},
		{"surface.status", "/surfaces/0/status", "", func(b *Bundle) { b.Surfaces[0].Status = "error" }},
		{"surface.reason", "/surfaces/0/reason", "", func(b *Bundle) { b.Surfaces[0].Status = StatusTimeout }},
		{"surface.timing", "/surfaces/0", "", func(b *Bundle) { b.Surfaces[0].DeadlineUS = 0 }},
		{"surface.timing", "/surfaces/0", "", func(b *Bundle) { b.Surfaces[0].DurationUS = -1 }},
		{"surface.facts", "/surfaces/0/facts", "", func(b *Bundle) { b.Surfaces[0].Facts = jsontext.Value(`[1]`) }},
		{"surface.output", "/surfaces/0", "", func(b *Bundle) { b.Surfaces[0].Artifact = nil }},
		{"surface.output", "/surfaces/0", "", func(b *Bundle) {
			b.Surfaces[0].Artifact, b.Surfaces[0].Facts = b.Attach(nil, false), jsontext.Value(`{ }`)
		}},
		{"surface.leak", "/surfaces/7/status", "", func(b *Bundle) { setStatus(b, "thread.wchan", StatusUnreapedHelper) }},
		{"surface.race", "/surfaces/7/status", "", func(b *Bundle) { race(b); setStatus(b, "thread.wchan", StatusOK) }},
		{"surface.race", "/surfaces/12/status", "", func(b *Bundle) {
			b.Related[0].Recheck = StatusIdentityRace
			setStatus(b, "identity.recheck@77", StatusIdentityRace)
		}},
		{"leak.record", "/leaked_helpers/0", "", func(b *Bundle) { b.LeakedHelpers = []LeakedHelper{{PID: 90, At: noon}} }},
		{"artifact.uri", "/surfaces/0/artifact/uri", "", func(b *Bundle) { b.Surfaces[0].Artifact.URI = "https://example.com/a" }},
		{"artifact.uri", "/surfaces/0/artifact/uri", "", func(b *Bundle) { delete(b.Artifacts, b.Surfaces[0].Artifact.Digest) }},
		{"artifact.digest", "/surfaces/0/artifact", "", func(b *Bundle) { b.Surfaces[0].Artifact.Bytes++ }},
		{"artifact.digest", "/artifacts/", "", func(b *Bundle) { *b.Artifacts[b.Surfaces[0].Artifact.Digest].Text = "other" }},
		{"artifact.content", "/artifacts/", "", func(b *Bundle) { b.Artifacts[b.Surfaces[0].Artifact.Digest] = Content{Base64: new("!")} }},
		{"artifact.content", "/artifacts/", "", func(b *Bundle) { b.Artifacts[b.Surfaces[0].Artifact.Digest] = Content{} }},
		{"artifact.file", "/surfaces/0/artifact/uri", "", func(b *Bundle) { b.Surfaces[0].Artifact.URI = "file:../evidence/alert.raw.json" }},
		{"related.identity", "/related/0", "", func(b *Bundle) { b.Related[0].BootID = "" }},
		{"related.recheck", "/related/0/recheck", "", func(b *Bundle) { b.Related[0].Recheck = StatusIdentityRace }},
		{"stack.end", "/stacks/0/end", "", func(b *Bundle) { b.Stacks[0].End = "" }},
		{"thread.identity", "/threads/1", "", func(b *Bundle) { b.Threads[1].PID = 77 }},
		{"thread.identity", "/threads/1", "", func(b *Bundle) { b.Threads[1].TID = 812 }},
		{"thread.activity", "/threads/0/activity", "", func(b *Bundle) { b.Threads[0].Activity = "slept" }},
		{"thread.stack", "/threads/0", "", func(b *Bundle) { b.Threads[0].UserStack = new(2) }},
		{"thread.stack", "/related/0/threads/0", "", func(b *Bundle) { b.Related[0].Threads[0].KernelStack = new(-1) }},
		{"thread.status", "/threads/0/status/thread.wchan", "", func(b *Bundle) { b.Threads[0].Status = map[string]Status{"thread.wchan": StatusOK} }},
		{"thread.status", "/threads/0/status/thread.x", "", func(b *Bundle) { b.Threads[0].Status = map[string]Status{"thread.x": StatusTimeout} }},
		{"thread.worst_status", "/threads/0/status/thread.wchan", "", func(b *Bundle) {
			setStatus(b, "thread.wchan", StatusNotFound)
			b.Threads[0].Status = map[string]Status{"thread.wchan": StatusTimeout}
		}},
		{"thread.worst_status", "/related/0/threads/0/status/thread.state", "", func(b *Bundle) {
			b.Related[0].Threads[0].Status = map[string]Status{"thread.state": StatusTimeout}
		}},
		{"wait.edge", "/waits/0", "", func(b *Bundle) { b.Waits[0].Kind = "" }},
		{"wait.evidence", "/waits/0/evidence/0", "", func(b *Bundle) { b.Waits[0].Evidence[0] = "host.lock" }},
		{"diagnosis.verdict", "/diagnosis", "", func(b *Bundle) { b.Diagnosis.Summary = "" }},
		{"diagnosis.partial", "/diagnosis/kind", "", func(b *Bundle) { b.Diagnosis.Kind, b.Universe.TerminationReason = KindIdle, Deadline }},
		{"diagnosis.partial", "/diagnosis/kind", "", func(b *Bundle) { b.Diagnosis.Kind = KindRunning; setStatus(b, "thread.wchan", StatusTimeout) }},
		{"diagnosis.chain", "/diagnosis/chain/0", "", func(b *Bundle) { b.Diagnosis.Chain[0] = 1 }},
		{"claim.id", "/claims/1/id", "", func(b *Bundle) { b.Claims[1].ID = b.Claims[0].ID }},
		{"claim.statement", "/claims/0/statement", "", func(b *Bundle) { b.Claims[0].Statement = "" }},
		{"claim.type", "/claims/0/type", "", func(b *Bundle) { b.Claims[0].Type = "opinion" }},
		{"claim.state", "/claims/0/state", "", func(b *Bundle) { b.Claims[0].State = Falsified }},
		{"claim.state", "/claims/1/state", "", func(b *Bundle) { b.Claims[1].State = "closed" }},
		{"claim.evidence", "/claims/0/evidence", "", func(b *Bundle) { b.Claims[0].Evidence = nil }},
		{"claim.evidence", "/claims/0/evidence/0", "", func(b *Bundle) { b.Claims[0].Evidence[0] = "prose" }},
		{"claim.race", "/claims/0/evidence/0", "", func(b *Bundle) { race(b); b.Claims[0].Evidence[0] = "thread.state" }},
		{"claim.race", "/claims/0/evidence/0", "", func(b *Bundle) {
			race(b)
			setStatus(b, "thread.wchan", StatusTimeout)
			b.Claims[0].Evidence[0] = "thread.wchan"
		}},
		{"claim.confidence", "/claims/0/confidence", "", func(b *Bundle) { b.Claims[0].Confidence = new(1.0) }},
		{"claim.confidence", "/claims/2/confidence", "", func(b *Bundle) { b.Claims[2].Confidence = new(0.5) }},
		{"claim.confidence", "/claims/1/confidence", "", func(b *Bundle) { b.Claims[1].Confidence = nil }},
		{"claim.confidence", "/claims/1/confidence", "", func(b *Bundle) { b.Claims[1].Confidence = new(90.0) }},
		{"claim.falsifier", "/claims/1/falsifier", "", func(b *Bundle) { b.Claims[1].Falsifier = nil }},
		{"claim.negative_control", "/claims/2/negative_control", "", func(b *Bundle) { b.Claims[2].NegativeControl = nil }},
		{"claim.negative_control", "/claims/2/negative_control", "", func(b *Bundle) { b.Claims[2].NegativeControl = new("host.kernel_log") }},
		{"claim.negative_control", "/claims/2/negative_control", "", func(b *Bundle) { setStatus(b, "host.kernel_log.control", StatusIOError) }},
		{"claim.absence_evidence", "/claims/2/evidence/0", "", func(b *Bundle) { surface(b, "host.kernel_log").Artifact.Truncated = true }},
		{"claim.absence_evidence", "/claims/2/evidence/0", "", func(b *Bundle) { setStatus(b, "host.kernel_log", StatusPermissionDenied) }},
		{"claim.hypothesis_only", "/claims/0/evidence/0", "stream", func(b *Bundle) { b.Claims[0].Evidence[0] = "host.cpu_load" }},
		{"claim.hypothesis_only", "/claims/1/evidence/0", "stream", func(b *Bundle) { b.Claims[1].Type = Inference }},
		{"unknown.id", "/unknowns/0/id", "", func(b *Bundle) { b.Unknowns[0].ID = "" }},
		{"unknown.question", "/unknowns/0/question", "", func(b *Bundle) { b.Unknowns[0].Question = "" }},
		{"unknown.question", "/unknowns/0/question", "alert", func(b *Bundle) { b.Unknowns[0].Question += " And why?" }},
		{"unknown.owner", "/unknowns/0/owner", "", func(b *Bundle) { b.Unknowns[0].Owner = "" }},
		{"unknown.probe", "/unknowns/0/probe", "", func(b *Bundle) { b.Unknowns[0].Probe = "" }},
		{"unknown.discriminator", "/unknowns/0/discriminator", "", func(b *Bundle) { b.Unknowns[0].Discriminator = "" }},
		{"unknown.blocked_transitions", "/unknowns/0/blocked_transitions", "", func(b *Bundle) { b.Unknowns[0].BlockedTransitions = nil }},
		{"unknown.blocked_transitions", "/unknowns/0/blocked_transitions/0", "", func(b *Bundle) { b.Unknowns[0].BlockedTransitions[0] = "closed" }},
		{"unknown.abort_conditions", "/unknowns/0/abort_conditions", "", func(b *Bundle) { b.Unknowns[0].AbortConditions = nil }},
		{"transition.name", "/transition/name", "", func(b *Bundle) { b.Transition.Name = "REBOOT" }},
		{"transition.receipt", "/transition/success_receipt", "", func(b *Bundle) { b.Transition.SuccessReceipt = "" }},
		{"transition.receipt", "/transition/success_receipt", "", func(b *Bundle) { b.Transition = Transition{Name: "SOURCE_FIXED", SuccessReceipt: "merge_receipt"} }},
		{"transition.never_terminal", "/transition/success_receipt", "merge", func(b *Bundle) { b.Transition.SuccessReceipt = "checks_green" }},
		{"transition.revision", "/transition/revision", "", func(b *Bundle) { b.Transition = Transition{Name: "REALIZED", SuccessReceipt: "live_identity"} }},
		{"transition.blocked", "/transition/name", "", func(b *Bundle) { b.Transition = Transition{Name: "CLOSED", SuccessReceipt: "cause_absent"} }},
		{"receipt.kind", "/receipts/0/kind", "alert", func(b *Bundle) { b.Receipts[0].Kind = "" }},
		{"receipt.kind", "/receipts/0/kind", "alert", func(b *Bundle) { b.Receipts[0].Kind = "follow_up_bundle" }},
		{"receipt.time", "/receipts/1/at", "alert", func(b *Bundle) { b.Receipts[1].At = noon.Add(time.Hour) }},
		{"receipt.evidence", "/receipts/0/evidence", "alert", func(b *Bundle) { b.Receipts[0].Evidence = nil }},
		{"receipt.evidence", "/receipts/0/evidence/0", "alert", func(b *Bundle) { b.Receipts[0].Evidence[0] = "pager.events" }},
		{"receipt.revision", "/receipts/2/revision", "merge", func(b *Bundle) { b.Receipts[2].Revision = b.Subject.Base }},
		{"receipt.revision", "/receipts/0/revision", "alert", func(b *Bundle) { b.Receipts[0].Kind = "live_identity" }},
		{"receipt.state", "/receipts/4/state", "candidate", func(b *Bundle) { b.Receipts[4].State = "hold_or_quarantine" }},
		{"receipt.claim", "/receipts/1/claim", "transfer", func(b *Bundle) { b.Receipts[1].Claim = "safe" }},
		{"closure.name", "/claims/0/closure", "merge", func(b *Bundle) { b.Claims[0].Closure = "done" }},
		{"closure.type", "/claims/1/type", "alert", func(b *Bundle) { b.Claims[1].Closure = "alerting_effective" }},
		{"closure.receipt", "/claims/0/closure", "merge", func(b *Bundle) { b.Receipts = b.Receipts[:3] }},
		{"closure.receipt", "/claims/0/closure", "alert", func(b *Bundle) { b.Claims[0].Closure = "alerting_effective" }},
		{"closure.revision", "/claims/0/revision", "merge", func(b *Bundle) { b.Claims[0].Revision = "" }},
		{"closure.revision", "/claims/0/revision", "merge", func(b *Bundle) { b.Claims[0].Revision = b.Subject.Base }},
		{"closure.stale", "/claims/1/closure", "transfer", func(b *Bundle) { b.Receipts[0].At = oldReceipt }},
		{"programme.name", "/programme", "alert", func(b *Bundle) { b.Programme = "mode_s_candidate" }},
		{"link.relation", "/links/0/relation", "transfer", func(b *Bundle) { b.Links[0].Relation = "" }},
		{"link.digest", "/links/0/digest", "transfer", func(b *Bundle) { b.Links[0].Digest = "sha256:abc" }},
		{"link.digest", "/links/1/digest", "transfer", func(b *Bundle) { b.Links = append(b.Links, b.Links[0]) }},
	}
}

func (tc ruleCase) bundle() *Bundle {
	if tc.base == "" {
		return stuck(2)
	}
	return example(tc.base)
}

// forge seals b as a careless tool would: with a correct digest and signature, whatever the rules say.
func forge(b *Bundle) []byte {
	c := BuiltinContract()
	c.derive(b)
	k := checker{c: c, b: b, dir: examplesDir, sealing: true}
	if k.artifacts(); len(k.found.Violations) == 0 {
		k.storeByDigest()
	}
	return must(c.stamp(b, testKey(1)))
}

func TestEachRuleIsRefusedByName(t *testing.T) {
	for _, tc := range ruleCases() {
		t.Run(tc.rule+tc.pointer, func(t *testing.T) {
			opts := VerifyOptions{Dir: examplesDir}
			if _, err := Verify(forge(tc.bundle()), opts); err != nil {
				t.Fatalf("before the change: %v", err)
			}
			b := tc.bundle()
			tc.breakIt(b)
			_, _, sealErr := BuiltinContract().SealJSON(must(Marshal(b)), SealOptions{Dir: examplesDir})
			_, verifyErr := Verify(forge(b), opts)
			for _, err := range []error{sealErr, verifyErr} {
				// The key of an artifact is a digest, which the case does not spell out.
				if v := refusedBy(t, err, tc.rule); v.Pointer != tc.pointer && (tc.pointer != "/artifacts/" || !strings.HasPrefix(v.Pointer, tc.pointer)) {
					t.Errorf("points at %s", v.Pointer)
				}
			}
		})
	}
}

// TestEveryRuleIsTestedAndDocumented reads the rules' names from the source.
func TestEveryRuleIsTestedAndDocumented(t *testing.T) {
	var source, tests string
	for _, path := range must(filepath.Glob("*.go")) {
		if content := string(must(os.ReadFile(path))); strings.HasSuffix(path, "_test.go") {
			tests += content
		} else {
			source += content
		}
	}
	docs := string(must(os.ReadFile("../docs/reference/protocol.md")))
	named := regexp.MustCompile(`(?:\.(?:add|oneOf|require|written|uniqueID|cited)\(|refuse\(|rule, [a-z, ]+ :?= )"([a-z]+\.[a-z_0-9]+)"`).FindAllStringSubmatch(source, -1)
	if len(named) < 100 {
		t.Fatalf("found only %d uses of rules", len(named))
	}
	for _, match := range named {
		if !strings.Contains(tests, `"`+match[1]+`"`) || !strings.Contains(docs, "`"+match[1]+"`") {
			t.Errorf("rule %s lacks a test or a line in docs/reference/protocol.md", match[1])
		}
	}
}

func TestAllViolationsComeAtOnceWithTheirLines(t *testing.T) {
	raw := strings.NewReplacer(`"confidence": 0.6`, `"confidence": 60`, `"receiver": "pager"`, `"receiver": ""`, `"owner": "observability on-call",`, "").Replace(string(rawExample("alert")))
	_, _, err := BuiltinContract().SealJSON([]byte(raw), SealOptions{})
	refusal, _ := errors.AsType[*Refusal](err)
	if refusal == nil || len(refusal.Violations) != 3 {
		t.Fatal(err)
	}
	lines := strings.Split(raw, "\n")
	for i, want := range []string{`"receiver": ""`, `"confidence": 60`, `{`} {
		if v := refusal.Violations[i]; !strings.HasPrefix(strings.TrimSpace(lines[v.Line-1]), want) {
			t.Errorf("%v: that line is %q", v, lines[v.Line-1])
		}
	}
}

func TestViolationsAreCappedAndCounted(t *testing.T) {
	b := stuck(3000)
	b.Stacks = nil
	_, err := BuiltinContract().Seal(b, nil)
	if r, _ := errors.AsType[*Refusal](err); r == nil || len(r.Violations) != 1000 || r.Omitted != 2000 || !strings.HasSuffix(err.Error(), "and 2000 more") {
		t.Fatalf("%.300v", err)
	}
}

func TestEveryClosureNeedsAllOfItsOwnReceipts(t *testing.T) {
	for closure, needs := range map[string][]string{
		"source_fixed":       {"mutation_proof"},
		"carrier_delivered":  {"merge_receipt"},
		"runtime_realized":   {"live_identity"},
		"data_safe":          {"restore_proof"},
		"conveyor_healthy":   {"natural_finalizer", "writer_conversion", "post_merge_sentinel"},
		"alerting_effective": {"receiver_delivery", "acknowledgement"},
		"incident_closed":    {"cause_absent", "recurrence_control"},
	} {
		// The bundle holds every receipt of every other layer.
		without := func(lacking ...string) error {
			b := proved(stuck(1).Transition, closure)
			b.Receipts = slices.DeleteFunc(b.Receipts, func(r Receipt) bool { return slices.Contains(lacking, r.Kind) })
			_, err := BuiltinContract().Seal(b, nil)
			return err
		}
		if err := without("tests_at_head", "integrity_proof"); err != nil {
			t.Errorf("%s: %v", closure, err)
		}
		for _, kind := range needs {
			refusedBy(t, without("tests_at_head", "integrity_proof", kind), "closure.receipt")
		}
	}
}

func TestCompleteness(t *testing.T) {
	check := func(name string, want Completeness, change func(*Bundle)) {
		b := stuck(2)
		b.LeakedHelpers = []LeakedHelper{{PID: 90, Surface: "thread.wchan", Signal: "SIGKILL", At: noon}}
		change(b)
		if got := sealed(t, b).Completeness; got != want {
			t.Errorf("%s: %s", name, got)
		}
		if bySurface := slices.ContainsFunc(b.Surfaces, func(s Surface) bool { return BuiltinContract().MakesPartial(b, &s) }); bySurface && want == Complete {
			t.Errorf("%s: a surface makes a complete bundle partial", name)
		}
	}
	for _, status := range statuses()[1:] {
		fatal := slices.Contains([]string{"timeout", "timeout_unreaped_helper", "self_error", "permission_denied"}, status)
		check("optional "+status, pick(fatal, Partial, Complete), func(b *Bundle) { setStatus(b, "thread.wchan", Status(status)) })
		check("coverage "+status, Partial, func(b *Bundle) { setStatus(b, "thread.kernel_stack", Status(status)) })
	}
	check("as collected", Complete, func(*Bundle) {})
	check("a thread exited", Complete, func(b *Bundle) { b.Threads[1].State, b.Threads[1].Activity = "", ActivityExited })
	check("a related process raced", Complete, func(b *Bundle) {
		b.Related[0].Recheck = StatusIdentityRace
		setStatus(b, "identity.recheck@77", StatusIdentityRace)
		setStatus(b, "thread.state@77", StatusIdentityRace)
	})
	check("the subject raced", Partial, race)
	check("cut short", Partial, func(b *Bundle) { b.Universe.TerminationReason = Limit })
	check("one missed", Partial, func(b *Bundle) { b.Universe.ExpectedCount = new(3) })
	check("count unknown", Partial, func(b *Bundle) { b.Universe.ExpectedCount, b.Universe.ExpectedCountReason = nil, "unreadable" })
	check("coverage missing", Partial, func(b *Bundle) { b.Surfaces = b.Surfaces[1:] })
}
