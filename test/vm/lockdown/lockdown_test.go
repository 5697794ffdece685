//go:build vm

// Package lockdown locks the guest's kernel down, which cannot be undone, and so runs last.
// It may import evidence, bpf and test/lab.
package lockdown

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/kernel/bpf"
	"github.com/procwitness/procwitness/test/lab"
)

func TestLockdown(t *testing.T) {
	lab.NeedVM(t)
	want := lab.Cases[slices.IndexFunc(lab.Cases, func(c lab.Case) bool { return c.Scenario == "posix_lock" })]
	hang := lab.Start(t, want.Scenario)
	// Integrity, which Secure Boot turns on, still lets eBPF read.
	for _, step := range []struct{ level, engine string }{{"integrity", "ebpf"}, {"confidentiality", "procfs"}} {
		t.Run(step.level, func(t *testing.T) {
			if err := os.WriteFile("/sys/kernel/security/lockdown", []byte(step.level), 0); err != nil {
				t.Fatal(err)
			}
			process := lab.EmulatedBundle(t, "collect", strconv.Itoa(hang.Target), "--engine", "ebpf")
			want.Check(t, hang, process)
			watch, err := bpf.StartWatch(bpf.WatchOptions{PIDs: []int{hang.Target}})
			if err == nil {
				watch.Close()
			}
			refusal, refused := errors.AsType[*bpf.Unavailable](err)
			if refused != (step.engine == "procfs") || refused && refusal.Cause != bpf.Lockdown {
				t.Errorf("the watch: %v", err)
			}
			for _, b := range []*evidence.Bundle{process, lab.EmulatedBundle(t, "scan", "--state", "all")} {
				c := b.Collector
				if c.Engine != step.engine || strings.Contains(c.EngineReason, "lockdown") != (step.engine == "procfs") {
					t.Errorf("%s bundle: engine %s: %s", b.Subject.Kind, c.Engine, c.EngineReason)
				}
				if b.Completeness != evidence.Complete || len(b.Stacks) == 0 {
					t.Errorf("%s bundle: %s, with %d stacks", b.Subject.Kind, b.Completeness, len(b.Stacks))
				}
			}
		})
	}
}
