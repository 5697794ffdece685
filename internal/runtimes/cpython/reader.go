// Package cpython reads the threads, locks and asyncio tasks of CPython 3.8 to 3.14.
package cpython

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/native/memory"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/runtimes"
)

// Reader is the reader of CPython.
type Reader struct{}

// Name implements runtimes.Reader.
func (Reader) Name() string { return "Python" }

func isLibrary(name string) bool { return strings.HasPrefix(name, "libpython") }

// Suspects goes by the names of the files, or by the stacks where the program has another name.
func (Reader) Suspects(p *observe.Process) bool {
	return len(runtimes.Code(p.Maps, func(name string) bool {
		return isLibrary(name) || strings.HasPrefix(name, "python") || strings.Contains(name, ".cpython-")
	})) > 0 || runtimes.HasFrame(p, func(f evidence.Frame) bool { return f.Function == "_PyEval_EvalFrameDefault" })
}

// newFunctions tell the versions apart that do not export Py_Version, by a function that each was the first to have.
var newFunctions = []struct {
	name  string
	minor int
}{{"PyModule_AddObjectRef", 10}, {"PyCMethod_New", 9}, {"PyCode_NewWithPosOnlyArgs", 8}}

// Attach implements runtimes.Reader.
func (Reader) Attach(t *runtimes.Target) (runtimes.Instance, error) {
	names := []string{"_PyRuntime", "Py_Version", "Py_IsInitialized"}
	for _, f := range newFunctions {
		names = append(names, f.name)
	}
	symbols, err := t.Exports(isLibrary, "Py_IsInitialized", names...)
	if err != nil {
		return nil, err
	}
	v, version, minor := memory.NewView(t.Memory), "before 3.8", 0
	for _, f := range slices.Backward(newFunctions) {
		if symbols[f.name] != 0 {
			version, minor = fmt.Sprint("3.", f.minor), f.minor
		}
	}
	if at := symbols["Py_Version"]; at != 0 {
		const final = 0xf
		hex := v.U32(at)
		if version, minor = fmt.Sprintf("%d.%d", hex>>24, hex>>16&0xff), int(hex>>16&0xff); v.Err() != nil {
			return nil, v.Err()
		}
		if hex>>4&0xf != final {
			return nil, runtimes.Unsupported{Version: version, Why: "the layout of a pre-release is not known"}
		}
	}
	if layouts[version] == nil || symbols["_PyRuntime"] == 0 {
		return nil, runtimes.Unsupported{Version: version, Why: "only 3.8 to 3.14 are known"}
	}
	in := &interpreter{layout: *layouts[version], minor: minor, runtime: symbols["_PyRuntime"]}
	return in, in.takeStated(v, version)
}

// interpreter is CPython in one process.
type interpreter struct {
	layout
	minor   int
	runtime uint64 // the address of _PyRuntime
}

// takeStated prefers the offsets that a build states, as those of large structures move between patch releases.
func (in *interpreter) takeStated(v *memory.View, version string) error {
	if in.statedThreads == absent {
		return nil
	}
	stated := func(field uint64) uint64 { return v.U64(in.runtime + field) }
	cookie := v.Bytes(in.runtime, 8)
	switch {
	case v.Err() != nil:
		return v.Err()
	case string(cookie) != "xdebugpy":
		return runtimes.Unsupported{Version: version, Why: "this build does not state its layout"}
	case stated(in.statedFreeThreaded) != 0:
		return runtimes.Unsupported{Version: version, Why: "the layout of a free-threaded build is not known"}
	}
	in.interpThreads, in.interpNext = stated(in.statedThreads), stated(in.statedNext)
	in.interpModules, in.interpGIL = stated(in.statedModules), stated(in.statedGIL)
	if in.threadTasks != absent {
		in.threadTasks += stated(in.statedThreadSize) - in.threadSize
	}
	return v.Err()
}

var (
	errChanged = errors.New("the list of threads is damaged, or changed while it was read")
	errFrames  = errors.New("the frames of a thread are damaged, or are not in memory")
)

// heap is one read of a process, with what it has learnt so far.
type heap struct {
	*interpreter
	*memory.View
	target *runtimes.Target

	types     map[uint64]string
	texts     map[uint64]string
	codes     map[uint64]*code
	keys      map[uint64]map[string]int
	mentioned map[uint64][]*actor
	entered   map[uint64][]*actor
	futures   map[uint64][]observe.TaskRef
	// steps is what is left of the work that one read may do. Pages that are cached cost no other budget.
	steps int

	modules uint64 // of the main interpreter
	imports *importFolders
	threads []*actor
	byIdent map[uint64]*actor
	idents  map[uint64]bool // of every thread, listed or not
	musl    bool
	tasks   []*actor
	byTask  map[uint64]*actor
}

// actor is a thread or an asyncio task.
type actor struct {
	observe.Task
	frames []*frame // innermost first

	state, ident, gil uint64 // of a thread
	thread            *runtimes.Thread
	daemon            bool
	lock              uint64 // that it waits for

	object uint64 // of a task
}

// spend takes from the budget of work, and reports whether there was enough.
func (h *heap) spend(steps int) bool {
	h.steps -= steps
	return h.steps > 0
}

// afford gives up on a wait that may have been explained with less than all of the facts.
func (h *heap) afford(wait observe.TaskWait) observe.TaskWait {
	if wait.AnyHolder && len(wait.Holders) >= maxHolders || !h.spend(len(wait.Holders)) {
		return observe.TaskWait{What: wait.What, Object: wait.Object}
	}
	return wait
}

// Read implements runtimes.Instance.
func (in *interpreter) Read(t *runtimes.Target) (observe.Runtime, error) {
	const maxSteps = 8 << 20
	h := &heap{
		interpreter: in, View: memory.NewView(t.Memory), target: t, steps: maxSteps,
		types: map[uint64]string{}, texts: map[uint64]string{}, codes: map[uint64]*code{}, keys: map[uint64]map[string]int{},
		byIdent: map[uint64]*actor{}, byTask: map[uint64]*actor{}, idents: map[uint64]bool{}, musl: runtimes.UsesMusl(t.Maps),
	}
	read := observe.Runtime{Name: "Python", Version: fmt.Sprint("3.", in.minor)}
	err := h.readThreads()
	if micro, ok := h.integer(h.global("sys", "hexversion")); ok {
		read.Version += fmt.Sprint(".", micro>>8&0xff)
	}
	read.Program = programName(cmp.Or(h.text(h.global("__main__", "__file__")), h.text(h.attribute(h.global("__main__", "__loader__"), "path"))))
	h.nameThreads()
	hasAll := h.readTasks()
	for _, a := range h.threads {
		a.lock = h.lockAt(a)
	}
	for _, a := range h.threads {
		a.Wait = h.afford(h.threadWait(a))
	}
	for _, a := range h.tasks {
		a.Wait = h.afford(h.taskWait(a))
	}
	read.Tasks = h.report()
	if h.steps <= 0 {
		err = memory.ErrBudget
	}
	read.Covers = err == nil && hasAll && !slices.ContainsFunc(otherSchedulers, func(name string) bool { return h.item(h.modules, name) != 0 })
	return read, err
}

// programName is the script's file, or the package that was run with -m.
func programName(file string) string {
	file = strings.TrimSuffix(file, "/__main__.py")
	return file[strings.LastIndexByte(file, '/')+1:]
}

// report lists the threads, and the tasks with those that are alike as one.
func (h *heap) report() (tasks []observe.Task) {
	needed := map[observe.TaskID]bool{}
	for _, a := range slices.Concat(h.threads, h.tasks) {
		a.Frames = sourceFrames(a.frames)
		for _, holder := range a.Wait.Holders {
			needed[holder.Task] = true
		}
	}
	alike := map[string]int{}
	for _, a := range slices.Concat(h.threads, h.tasks) {
		if !a.OwnsThread && !a.Main && !needed[a.ID] && a.TID == 0 {
			key := fmt.Sprint(a.Wait, a.Frames)
			if first, known := alike[key]; known {
				tasks[first].Alike++
				continue
			}
			alike[key] = len(tasks)
		}
		tasks = append(tasks, a.Task)
	}
	return tasks
}
