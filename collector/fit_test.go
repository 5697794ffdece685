package collector

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/weigh"
)

type bulk struct{ threads, frames, related, artifact, facts, args int }

// bulky returns a complete bundle, whose last thread waits for the last related process if there is one.
func bulky(size bulk, text string) *evidence.Bundle {
	contract := evidence.BuiltinContract()
	b := &evidence.Bundle{
		Subject:   evidence.Subject{Kind: evidence.SubjectProcess, Host: "h", BootID: "b", PID: 1, StartTicks: new(uint64(1)), UID: new(uint32(0))},
		StartedAt: time.Now(), FinishedAt: time.Now(), Collector: &evidence.Collector{Version: "test"},
		Universe: evidence.Universe{
			Selector: "pid=1", ExpectedCount: &size.threads, ObservedCount: size.threads, TerminationReason: evidence.Exhausted,
			CoverageSurfaces: contract.Coverage(evidence.SubjectProcess),
		},
		Processes:  []evidence.Process{{PID: 1, Cmdline: slices.Repeat([]string{text}, size.args)}},
		Diagnosis:  &evidence.Diagnosis{Kind: evidence.KindIdle, Summary: "Idle"},
		Transition: evidence.Transition{Name: "DISCRIMINATE", SuccessReceipt: "follow_up_bundle"},
	}
	addProcess := func(pid int, suffix string) (threads []evidence.Thread) {
		for _, id := range append(contract.Coverage(evidence.SubjectProcess), observe.UserStack, observe.Cmdline, observe.Maps) {
			s := evidence.Surface{ID: id + suffix, Source: "test", Authority: "kernel", Status: evidence.StatusOK, DeadlineUS: 1, Reason: "empty"}
			if id == observe.Maps {
				s.Artifact = b.Attach([]byte(strings.Repeat(text+suffix+"\n", size.artifact)), false)
				s.Facts = fmt.Appendf(nil, `{"a":"%s"}`, strings.Repeat("x", size.facts))
			}
			b.Surfaces = append(b.Surfaces, s)
		}
		for tid := 1; tid <= size.threads; tid++ {
			frames := slices.Repeat([]evidence.Frame{{Function: text, Module: "/bin/a", Offset: fmt.Sprint(tid)}}, size.frames)
			threads = append(threads, evidence.Thread{PID: pid, TID: tid, State: "S", Name: text, UserStack: new(len(b.Stacks))})
			b.Stacks = append(b.Stacks, evidence.Stack{Frames: frames, End: evidence.EndComplete})
		}
		return threads
	}
	b.Threads = addProcess(1, "")
	b.Claims = []evidence.Claim{{ID: "a", Type: evidence.Fact, Statement: "a", Evidence: []string{observe.Maps}}}
	for pid := 2; pid < 2+size.related; pid++ {
		suffix := fmt.Sprint("@", pid)
		b.Related = append(b.Related, evidence.Related{
			Process: evidence.Process{PID: pid}, BootID: "b", Recheck: evidence.StatusOK, Threads: addProcess(pid, suffix),
		})
		b.Claims = append(b.Claims, evidence.Claim{ID: suffix, Type: evidence.Fact, Statement: "a", Evidence: []string{observe.Maps + suffix}})
		b.Waits = []evidence.Wait{{
			Waiter: evidence.Waiter{PID: 1, TID: size.threads}, Kind: evidence.KindPipe, Holders: []evidence.Holder{{PID: pid}},
			Evidence: []string{observe.Maps + "@2"},
		}}
		b.Diagnosis = &evidence.Diagnosis{Kind: evidence.KindPipe, Summary: "Pipe", Chain: []int{0}}
	}
	return b
}

func TestAFittedBundleIsValidAndSaysWhatItLost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		upTo := func(least, most int) int { return rapid.IntRange(least, most).Draw(t, "size") }
		size := bulk{upTo(1, 100), upTo(1, 24), upTo(0, 8), upTo(1, 3000), upTo(0, 100_000), upTo(1, 5000)}
		b := bulky(size, rapid.SampledFrom([]string{"work", "\x01\x02\x03", "\u202e\u0085é\""}).Draw(t, "text"))
		before, most := weigh.Bundle(b), upTo(smallBundle, 1<<20)
		weight := fit(b, most, most)
		sealed, err := evidence.BuiltinContract().Seal(b, nil)
		if err != nil || len(sealed) > weight || weight > most {
			t.Fatalf("%d bytes, weighed at %d, for a limit of %d: %v", len(sealed), weight, most, err)
		}
		says := b.Completeness == evidence.Partial ||
			slices.ContainsFunc(b.Surfaces, func(s evidence.Surface) bool { return s.Status == evidence.StatusTruncated })
		if says != (before > most) {
			t.Fatalf("it went from %d to %d bytes, and says that it was cut: %t", before, weight, says)
		}
		if size.related > 0 && (b.Threads[len(b.Threads)-1].TID != size.threads || b.Related[len(b.Related)-1].PID != 1+size.related) {
			t.Fatal("the waiter or the holder is gone")
		}
	})
}

func TestArtifactsGoFirstAndLeaveTheVerdict(t *testing.T) {
	b := bulky(bulk{threads: 4, frames: 20, artifact: 100_000}, "line")
	b.Claims = append(b.Claims, evidence.Claim{ID: "none", Type: evidence.Absence, Evidence: []string{observe.Maps}})
	fit(b, smallBundle, 1<<20)
	_, err := evidence.BuiltinContract().Seal(b, nil)
	if maps := b.Surfaces[len(b.Surfaces)-1]; err != nil || !maps.Artifact.Truncated || maps.Artifact.Bytes%5 != 0 ||
		b.Diagnosis.Kind != evidence.KindIdle || len(b.Stacks[0].Frames) != 20 || len(b.Claims) != 1 {
		t.Errorf("%v: %+v, %+v", err, maps.Artifact, b.Diagnosis)
	}
}

func TestTheLargestSelectionCanBeRead(t *testing.T) {
	spent := 0
	for range maxMembers {
		_, most := allowance(spent, time.Hour)
		spent += most
	}
	if spent > evidence.MaxBytes*3/4 {
		t.Errorf("a selection may take %d MiB", spent>>20)
	}
	if _, late := allowance(0, -time.Second); late != lateBytes {
		t.Errorf("past its deadline a bundle may take %d bytes", late)
	}
}
