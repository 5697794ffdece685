// Package cpython reads the threads, locks, pools, asyncio tasks and gevent's greenlets of CPython 3.8 to 3.15, with or
// without the GIL.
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

// Attach implements runtimes.Reader.
func (Reader) Attach(t *runtimes.Target) (runtimes.Instance, error) {
	m, err := t.Exporter(isLibrary, "Py_IsInitialized")
	if err != nil {
		return nil, err
	}
	b, err := runtimes.Layout(t, m, func() (build, error) { return loadBuild(m) })
	if err != nil {
		return nil, err
	}
	b.runtime += m.Bias
	return &interpreter{build: b, file: m.Mapping}, nil
}

// interpreter is CPython in one process.
type interpreter struct {
	build
	file         observe.Mapping
	knowsAsyncio bool
	scan         greenletScan
}

// Lasts implements runtimes.Lasting.
func (*interpreter) Lasts() {}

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
	slots     map[uint64]map[string]uint64
	texts     map[uint64]string
	codes     map[uint64]*code
	keys      map[uint64]map[string]int
	stacks    map[stackNode]int
	mentioned map[uint64][]*actor
	entered   map[uint64][]*actor
	futures   map[uint64][]observe.TaskRef
	shared    map[sharedWait]observe.TaskWait
	counted   map[uint64]bool // the locks and pools whose turn is a count
	// steps is what is left of the work that one read may do. Pages that are cached cost no other budget.
	steps int

	main    uint64 // the main interpreter
	modules uint64 // of the main interpreter
	imports *importFolders
	threads []*actor
	byIdent map[uint64]*actor
	idents  map[uint64]bool // of every thread, listed or not
	musl    bool
	tasks   []*actor // and greenlets
	byTask  map[uint64]*actor
}

// actor is a thread, an asyncio task or a greenlet.
type actor struct {
	observe.Task
	frames []*frame // innermost first
	stack  int      // the same for actors whose frames are at the same lines
	lock   uint64   // that it waits for

	state, ident, gil uint64 // of a thread
	thread            *runtimes.Thread
	daemon            bool

	object   uint64 // of a task or a greenlet
	greenlet *greenlet
}

// allFrames has those too that are left out of a greenlet's frames so that they read like a thread's.
func (a *actor) allFrames() []*frame {
	if a.greenlet != nil {
		return a.greenlet.frames
	}
	return a.frames
}

// spend takes from the budget of work, and reports whether there was enough.
func (h *heap) spend(steps int) bool {
	h.steps -= steps
	return h.steps > 0
}

// otherSchedulers are modules that keep tasks which are not read.
var otherSchedulers = []string{"eventlet", "trio", "curio", "twisted.internet.reactor"}

// Read implements runtimes.Instance.
func (in *interpreter) Read(t *runtimes.Target) (observe.Runtime, error) {
	const maxSteps = 8 << 20
	h := &heap{
		interpreter: in, View: memory.NewView(t.Memory), target: t, steps: maxSteps,
		types: map[uint64]string{}, slots: map[uint64]map[string]uint64{}, texts: map[uint64]string{}, codes: map[uint64]*code{},
		keys: map[uint64]map[string]int{}, stacks: map[stackNode]int{}, shared: map[sharedWait]observe.TaskWait{}, counted: map[uint64]bool{},
		byIdent: map[uint64]*actor{}, byTask: map[uint64]*actor{}, idents: map[uint64]bool{}, musl: runtimes.UsesMusl(t.Maps),
	}
	read := observe.Runtime{Name: "Python", Version: in.version}
	err := h.readThreads()
	if micro, ok := h.integer(h.global("sys", "hexversion")); ok {
		read.Version += fmt.Sprint(".", micro>>8&0xff)
	}
	if in.noGIL {
		read.Version += "t"
	}
	read.Program = programName(cmp.Or(h.text(h.global("__main__", "__file__")), h.text(h.attribute(h.global("__main__", "__loader__"), "path"))))
	hasAll := h.readTasks()
	read.Scan = h.readGreenlets()
	h.nameThreads()
	h.explain()
	read.Tasks = h.report()
	if h.steps <= 0 || !hasAll && len(h.tasks) >= maxTasks {
		err = memory.ErrBudget
	}
	read.Covers = err == nil && hasAll && (read.Scan == observe.ScanNeedless || read.Scan == observe.ScanWhole) &&
		!slices.ContainsFunc(otherSchedulers, func(name string) bool { return h.item(h.modules, name) != 0 })
	return read, err
}

// explain gives each actor its wait.
func (h *heap) explain() {
	all := slices.Concat(h.threads, h.tasks)
	for _, a := range all {
		a.stack = h.stackID(a.allFrames())
	}
	for _, a := range h.threads {
		a.lock = h.lockAt(a)
	}
	h.findPrimitives()
	for _, a := range all {
		switch {
		case a.OwnsThread:
			a.Wait = h.threadWait(a)
		case a.greenlet != nil:
			a.Wait = h.greenletWait(a)
		default:
			a.Wait = h.taskWait(a)
		}
	}
	h.stampQueues()
	h.stampSleepers()
}

// programName is the script's file, or the package that was run with -m.
func programName(file string) string {
	file = strings.TrimSuffix(file, "/__main__.py")
	return file[strings.LastIndexByte(file, '/')+1:]
}
