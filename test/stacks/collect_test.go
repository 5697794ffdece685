//go:build linux

// Package stacks tests user stacks through the procwitness binary.
package stacks

import (
	"bytes"
	"context"
	"encoding/base64"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
	"github.com/procwitness/procwitness/test/stacks/target"
)

const userStack = "thread.user_stack"

type collected struct {
	evidence.Bundle
	raw []byte
}

// collect runs procwitness collect, behind the words of wrapper if there are any.
func collect(t *testing.T, pid int, wrapper []string, flags ...string) collected {
	t.Helper()
	lab.NeedRoot(t, "it reads the stacks of a process that is not its child")
	// Long deadlines keep a loaded machine from timing a read out. A read that blocks still ends in a timeout.
	argv := slices.Concat(wrapper, []string{lab.Binary(t), "collect", strconv.Itoa(pid), "--json", "--runtime-dir", lab.RuntimeDir(t)}, []string{"--timeout=90s", "--surface-timeout=30s"}, flags)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stderr = &stderr
	out, failure := cmd.Output()
	c := collected{raw: out}
	if err := json.Unmarshal(out, &c.Bundle); err != nil {
		t.Fatalf("%v: %v, %v\n%s", argv, failure, err, &stderr)
	}
	return c
}

func (c collected) stacks() map[int]evidence.Stack {
	stacks := map[int]evidence.Stack{}
	for _, thread := range c.Threads {
		if thread.UserStack != nil {
			stacks[thread.TID] = c.Stacks[*thread.UserStack]
		}
	}
	return stacks
}

// status returns the status of a thread's user stack, and its reason.
func (c collected) status(t *testing.T, tid int) (evidence.Status, string) {
	t.Helper()
	i := slices.IndexFunc(c.Threads, func(thread evidence.Thread) bool { return thread.TID == tid })
	if i < 0 {
		t.Fatalf("thread %d is not in the bundle", tid)
	}
	if status, failed := c.Threads[i].Status[userStack]; failed {
		return status, c.Threads[i].Reasons[userStack]
	}
	return evidence.StatusOK, ""
}

func (c collected) expectStatus(t *testing.T, tid int, status evidence.Status, reason string) {
	t.Helper()
	if got, why := c.status(t, tid); got != status || why != reason {
		t.Errorf("thread %d: got %s (%s), want %s (%s)", tid, got, why, status, reason)
	}
}

func TestRealProgramsEqualEUStack(t *testing.T) {
	for _, program := range target.Programs() {
		t.Run(program.Name, func(t *testing.T) {
			program.Check(t, func(pid int) map[int]evidence.Stack { return collect(t, pid, nil).stacks() })
		})
	}
}

func TestJITCodeIsGuessed(t *testing.T) {
	pid := target.Start(t, target.Build(t, "c"), "jit")
	stack := collect(t, pid, nil).stacks()[pid]
	target.Expect(t, stack, evidence.EndComplete, "outer", "[anon]", "jit", "main")
	if first := slices.IndexFunc(stack.Frames, func(f evidence.Frame) bool { return f.Guessed }); first < 0 || stack.Frames[first].Function != "jit" {
		t.Errorf("want guesses from jit on:%s", target.Format(stack))
	}
}

func TestOffsetsAreForAddr2line(t *testing.T) {
	for _, build := range []string{"c", "c-not-pie"} {
		program := target.Build(t, build)
		pid := target.Start(t, program, "plain")
		stack := collect(t, pid, nil).stacks()[pid]
		target.Expect(t, stack, evidence.EndComplete, target.Chain...)
		for _, f := range stack.Frames {
			if f.Module != program || !slices.Contains(target.Chain[1:], f.Function) {
				continue
			}
			if got := target.Run(t, "addr2line", "-f", "-e", program, f.Offset); !strings.HasPrefix(got, f.Function+"\n") {
				t.Errorf("addr2line makes %q of %+v", got, f)
			}
			if notes := target.Run(t, "readelf", "-n", program); build == "c" && !strings.Contains(notes, "Build ID: "+f.BuildID+"\n") {
				t.Errorf("%+v does not have the build ID in\n%s", f, notes)
			}
		}
	}
}

func TestNoStackMemoryInABundle(t *testing.T) {
	pid := target.Start(t, target.Build(t, "c"), "secret")
	c := collect(t, pid, nil)
	target.Expect(t, c.stacks()[pid], evidence.EndComplete, "outer", "secret", "main")
	text := strings.ToLower(string(c.raw))
	// The frame of secret holds this word eight times over. These are the forms that it could take.
	forms := []string{"TOPSECRT", "544f505345435254", "5452434553504f54"}
	for shift := range 3 {
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte("TOPSECRTTOPSECRT"[shift:shift+9])))
	}
	for _, form := range forms {
		if strings.Contains(text, strings.ToLower(form)) {
			t.Errorf("the bundle holds %s", form)
		}
	}
}

// Without eBPF a stack may be shorter or guessed, but it is never another one.
func TestProcEngineNeverContradicts(t *testing.T) {
	program := target.Build(t, "c")
	for _, kind := range []string{"plain", "on_altstack", "stale", "stale_indirect", "jit"} {
		t.Run(kind, func(t *testing.T) {
			pid := target.Start(t, program, kind)
			c := collect(t, pid, nil, "--engine=procfs")
			stack := c.stacks()[pid]
			if stack.End == evidence.EndMissingRegister && kind != "plain" {
				c.expectStatus(t, pid, evidence.StatusTruncated, "missing_register")
			} else {
				target.Expect(t, stack, evidence.EndComplete, "inner", kind, "main")
			}
			if slices.ContainsFunc(stack.Frames, func(f evidence.Frame) bool { return f.Function == "long_gone" }) {
				t.Errorf("a call that has returned is on the stack:%s", target.Format(stack))
			}
		})
	}
}
