package report

import (
	"bytes"
	"io"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/procwitness/procwitness/evidence"
)

func frames(module string, names ...string) evidence.Stack {
	return evidence.Stack{End: evidence.EndComplete, Frames: each(names, func(s string) evidence.Frame {
		return evidence.Frame{Function: s, Module: module, Offset: "0x10"}
	})}
}

func thread(pid, tid int, name, state string, kernel, user int) evidence.Thread {
	return evidence.Thread{PID: pid, TID: tid, Name: name, State: state, KernelStack: &kernel, UserStack: &user}
}

func wait(pid int, action, resource, relation string, holders ...int) evidence.Wait {
	return evidence.Wait{
		Waiter: evidence.Waiter{PID: pid, TID: pid}, Action: action, Resource: resource, Relation: relation,
		Holders: each(holders, func(pid int) evidence.Holder { return evidence.Holder{PID: pid} }),
	}
}

func related(pid int, name string) evidence.Related {
	return evidence.Related{
		Process: evidence.Process{PID: pid, Name: name}, Recheck: evidence.StatusOK,
		Threads: []evidence.Thread{thread(pid, pid, name, "S", 0, 1)},
	}
}

// chainBundle is a lock, held by a writer to a pipe, whose reader waits on FUSE.
func chainBundle() *evidence.Bundle {
	start := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	return &evidence.Bundle{
		Subject:   evidence.Subject{Kind: evidence.SubjectProcess, Host: "db1", PID: 812, UID: new(uint32(0))},
		StartedAt: start, FinishedAt: start.Add(38 * time.Millisecond), Completeness: evidence.Complete,
		Collector: &evidence.Collector{Engine: "procfs"},
		Universe: evidence.Universe{
			ExpectedCount: new(1), ObservedCount: 1, TerminationReason: evidence.Exhausted,
			CoverageSurfaces: []string{kernelStackSurface},
		},
		Processes: []evidence.Process{{PID: 812, Name: "waiter", Cmdline: []string{"waiter", "--password=[redacted]"}, Redacted: 1, Unit: "app.service"}},
		Threads:   []evidence.Thread{thread(812, 812, "waiter", "S", 0, 1)},
		Stacks: []evidence.Stack{
			frames("kernel", "locks_lock_inode_wait", "__do_sys_flock", "do_syscall_64", "entry_SYSCALL_64_after_hwframe"),
			frames("/usr/bin/app", "flock", "main"),
			frames("/usr/bin/app", "nanosleep", "worker"),
		},
		Related: []evidence.Related{related(803, "holder"), related(799, "log-reader"), related(790, "fuse-server")},
		Waits: []evidence.Wait{
			wait(799, "read", "/mnt/x/file (FUSE)", "served by", 790),
			wait(812, "flock", "/srv/lock", "held by", 803),
			wait(803, "write, pipe is full", "", "read by", 799),
		},
		Diagnosis: &evidence.Diagnosis{
			Summary: "waiter (812) is blocked; root cause: fuse-server (790) is not answering",
			Kind:    evidence.KindFUSE, Culprits: []evidence.Holder{{PID: 790}}, Chain: []int{1, 2, 0},
		},
		Seal: &evidence.Seal{Digest: "sha256:0123abcd"},
	}
}

// fill gives every field below v a value: s for each string, and one element for each list.
func fill(v reflect.Value, s string) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(s)
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), s)
	case reflect.Slice:
		if v.Type().Elem().Kind() != reflect.Uint8 {
			v.Set(reflect.MakeSlice(v.Type(), 2, 2))
			fill(v.Index(0), s)
			fill(v.Index(1), s)
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		value := reflect.New(v.Type().Elem()).Elem()
		fill(value, s)
		v.SetMapIndex(reflect.ValueOf(userStackSurface).Convert(v.Type().Key()), value)
	case reflect.Struct:
		for _, field := range v.Fields() {
			if field.CanSet() {
				fill(field, s)
			}
		}
	default:
	}
}

// bundlesOf returns bundles of each shape in which every string is s, so that a field added to the
// bundle is covered without anyone remembering to.
func bundlesOf(s string) (all []*evidence.Bundle) {
	for _, kind := range []evidence.SubjectKind{evidence.SubjectProcess, evidence.SubjectHost, evidence.SubjectKind(s)} {
		b := &evidence.Bundle{}
		fill(reflect.ValueOf(b).Elem(), s)
		b.Subject.Kind, b.Collector.UID, b.Surfaces[0].Status = kind, 1000, evidence.StatusPermissionDenied
		b.Threads[1].KernelStack, b.Threads[1].UserStack = nil, nil
		if kind == evidence.SubjectKind(s) {
			b.Diagnosis = nil
		}
		all = append(all, b)
	}
	return all
}

func texts(w io.Writer, bundles []*evidence.Bundle) error {
	for _, b := range bundles {
		if err := Texts(w, []*evidence.Bundle{b}, Options{}); err != nil {
			return err
		}
	}
	return nil
}

func wholeTexts(w io.Writer, bundles []*evidence.Bundle) error {
	return Texts(w, bundles, Options{All: true})
}

func pages(w io.Writer, bundles []*evidence.Bundle) error { return HTML(w, bundles, Options{}) }

func render(t testing.TB, format func(io.Writer, []*evidence.Bundle) error, bundles ...*evidence.Bundle) string {
	t.Helper()
	var out bytes.Buffer
	if err := format(&out, bundles); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func wantInOrder(t *testing.T, out string, parts ...string) {
	t.Helper()
	rest := out
	for _, part := range parts {
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found {
			t.Fatalf("%q is missing or out of order in:\n%s", part, out)
		}
	}
}

func wantNone(t *testing.T, out string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(out, part) {
			t.Errorf("%q should not be in:\n%s", part, out)
		}
	}
}
