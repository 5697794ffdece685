// Package v8 reads the JavaScript frames of Node's threads. An event loop at rest has none.
package v8

import (
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/native/memory"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/runtimes"
)

// Reader reads Node.
type Reader struct{}

// Name is the runtime's.
func (Reader) Name() string { return "Node" }

func isNode(name string) bool {
	name = strings.TrimRight(name, "0123456789.-")
	return name == "node" || name == "nodejs" || name == "libnode.so"
}

// Suspects goes by the names of the files, or by the stacks where the program has another name.
func (Reader) Suspects(p *observe.Process) bool {
	return len(runtimes.Code(p.Maps, isNode)) > 0 ||
		runtimes.HasFrame(p, func(f evidence.Frame) bool {
			return strings.HasPrefix(f.Function, "node::") || strings.HasPrefix(f.Function, "_ZN4node")
		})
}

// Attach loads the constants that V8 exports for debuggers.
func (Reader) Attach(t *runtimes.Target) (runtimes.Instance, error) {
	program := runtimes.FileName(observe.Mapping{Path: t.ExePath})
	for _, m := range runtimes.Code(t.Maps, func(name string) bool { return isNode(name) || name == program }) {
		module, err := t.Module(wholeCode(t.Maps, m))
		if err != nil {
			return nil, err
		}
		switch l, err := loadLayout(memory.NewView(t.Memory), module); {
		case err != nil:
			return nil, err
		case l != nil:
			return l, nil
		}
	}
	return nil, runtimes.ErrAbsent
}

// wholeCode returns the largest mapping of a file's code. V8 maps its built-in code a second time, near its own.
func wholeCode(maps []observe.Mapping, found observe.Mapping) observe.Mapping {
	for _, m := range maps {
		if m.Exec && m.Inode == found.Inode && m.Device == found.Device && m.End-m.Start > found.End-found.Start {
			found = m
		}
	}
	return found
}

// engine is one read of a process.
type engine struct {
	*layout
	*memory.View
	target    *runtimes.Target
	functions map[uint64]*function // by their shared part
	scripts   map[uint64]*script
	// budget is how many more bytes of code, tables and source may be gone through.
	budget int
}

const readBudget = 128 << 20

func (e *engine) spend(bytes int) bool {
	e.budget -= bytes
	return e.budget > 0
}

// Read returns a task for the main thread, and for each other that is running JavaScript.
func (l *layout) Read(t *runtimes.Target) (observe.Runtime, error) {
	e := &engine{l, memory.NewView(t.Memory), t, map[uint64]*function{}, map[uint64]*script{}, readBudget}
	// A promise waits for the event loop, whose descriptors and timers the kernel shows.
	read := observe.Runtime{Name: Reader{}.Name(), Version: l.version, Covers: true}
	for i := range t.Threads {
		th := &t.Threads[i]
		task := observe.Task{
			ID: observe.TaskID(th.NSTID), TID: th.TID, OwnsThread: true, Main: th.NSTID == t.PID,
			Frames: e.framesOf(th), Wait: observe.TaskWait{State: observe.TaskInThread},
		}
		// Workers rest in Atomics.wait. In the main thread it keeps the event loop from turning.
		if len(task.Frames) > 0 && th.Call.Known && th.Call.Name == "futex" {
			switch timed := th.Call.Args[3] != 0; {
			case task.Main:
				task.Wait = observe.TaskWait{What: "another thread, while its event loop stands still", Timed: timed}
			case slices.ContainsFunc(th.Functions, func(f string) bool { return strings.Contains(f, "FutexEmulation::Wait") }):
				task.Wait = observe.TaskWait{State: observe.TaskAwaitsWork, Timed: timed}
			}
		}
		if task.Main || len(task.Frames) > 0 {
			read.Tasks = append(read.Tasks, task)
		}
	}
	if e.budget <= 0 {
		return read, memory.ErrBudget
	}
	return read, nil
}
