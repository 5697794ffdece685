// Package hotspot reads the threads, frames and locks of a HotSpot JVM, by the tables of its own structures that
// libjvm.so exports.
package hotspot

import (
	"cmp"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/internal/native/elffile"
	"github.com/procwitness/procwitness/internal/native/memory"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/runtimes"
)

// Reader reads HotSpot.
type Reader struct{}

// Name is the runtime's.
func (Reader) Name() string { return "Java" }

func isJVM(name string) bool { return name == "libjvm.so" }

// Suspects a process that has the JVM's library.
func (Reader) Suspects(p *observe.Process) bool { return len(runtimes.Code(p.Maps, isJVM)) > 0 }

// Opens the archives of shared classes, of which the JVM has touched only some pages.
func (Reader) Opens(m observe.Mapping) bool {
	return strings.HasSuffix(runtimes.FileName(m), ".jsa") || strings.HasSuffix(runtimes.FileName(m), ".aot")
}

// Attach loads the JVM's tables.
func (Reader) Attach(t *runtimes.Target) (runtimes.Instance, error) {
	for _, m := range runtimes.Code(t.Maps, isJVM) {
		module, err := t.Module(m)
		if err != nil {
			return nil, err
		}
		exported, err := module.Exported(func(name []byte) bool { return strings.HasPrefix(string(name), tablePrefix) })
		if err != nil {
			return nil, err
		}
		if len(exported) == 0 { // OpenJ9 has several libraries of that name
			continue
		}
		arch := unwind.AMD64
		if module.Machine == elffile.MachineARM64 {
			arch = unwind.ARM64
		}
		l, err := loadLayout(memory.NewView(t.Memory), exported, arch)
		if err != nil {
			return nil, err
		}
		return &instance{l, m, map[stillness]*observe.Task{}}, nil
	}
	return nil, runtimes.Unsupported{Version: "unknown", Why: "this JVM is not HotSpot"}
}

type instance struct {
	*layout
	library observe.Mapping // the code of libjvm.so
	// idle holds the workers that an earlier read found without work. A large JVM has thousands.
	idle map[stillness]*observe.Task
}

// stillness is the same at two reads only if a worker has taken no task between them, as it allocates to wait again.
type stillness struct{ thread, sp, turn uint64 }

// jvm is one read of an instance. What it remembers is true of that moment only, as classes and code are unloaded.
type jvm struct {
	*instance
	*memory.View
	target *runtimes.Target

	threads           []*thread
	byAddress, owners map[uint64]*thread
	// virtual holds the virtual threads that have a lock and no carrier.
	virtual    []observe.Task
	pools      []*pool
	readLocks  map[uint64][]object // the holders of each
	completers map[uint64]*thread  // by the signals that they will give; nil until it is needed
	hooked     map[uint64]bool     // nil until it is needed

	code    codeCache
	methods map[uint64]*method
	classes map[uint64]*class
	scopes  map[uint64][]frame
	scratch []frame
	// steps is how much more may be walked, so that corrupt memory costs a bounded time.
	steps int
}

const maxSteps = 8 << 20

var (
	errNoThreads = errors.New("the list of threads is empty or damaged")
	errTooLong   = errors.New("its structures have no end")
)

// step counts one turn of a loop over the target's memory, and reports whether the loop may go on.
func (j *jvm) step() bool {
	j.steps--
	return j.steps > 0
}

// Read returns every thread of the JVM.
func (in *instance) Read(t *runtimes.Target) (observe.Runtime, error) {
	j := &jvm{
		instance: in, View: memory.NewView(t.Memory), target: t, steps: maxSteps,
		byAddress: map[uint64]*thread{}, owners: map[uint64]*thread{}, readLocks: map[uint64][]object{},
		methods: map[uint64]*method{}, classes: map[uint64]*class{}, scopes: map[uint64][]frame{},
	}
	read := observe.Runtime{Name: Reader{}.Name(), Version: in.version}
	j.loadCodeCache()
	j.listThreads()
	if err := j.Take(); err != nil || len(j.threads) == 0 {
		return read, cmp.Or(err, errNoThreads)
	}
	for _, th := range j.threads {
		j.describe(th)
		th.stillness = stillness{th.addr, j.U64(th.addr + j.anchor + j.anchorSP), j.turn(th)}
		if th.idle = j.idle[th.stillness]; th.idle == nil || th.state != j.blocked {
			th.idle = nil
			j.walk(th)
		}
	}
	// The JVM does not describe its frames, so their layout is proved by a stack that leads to its own start.
	if slices.ContainsFunc(j.threads, func(th *thread) bool { return th.anchored }) &&
		!slices.ContainsFunc(j.threads, func(th *thread) bool { return th.whole || th.idle != nil }) {
		return read, runtimes.Unsupported{Version: in.version, Why: "no stack has the expected layout"}
	}
	for _, th := range j.threads {
		if th.os != nil {
			read.Tasks = append(read.Tasks, j.task(th))
		}
	}
	for i := range read.Tasks {
		if j.byAddress[uint64(read.Tasks[i].ID)].keepsAlive {
			read.Tasks[i].Lingers, read.Tasks[i].Remark = true, "keeps the JVM from exiting"
		}
	}
	read.Tasks = slices.Concat(read.Tasks, j.virtual, j.ownThreads())
	read.Program, read.Covers = j.program(), !j.hasVirtualThreads()
	if !j.step() {
		return read, errTooLong
	}
	return read, nil
}

func (j *jvm) task(th *thread) observe.Task {
	if th.idle != nil {
		return *th.idle
	}
	task := observe.Task{ID: th.id(), TID: th.os.TID, OwnsThread: true, Name: th.name, Main: th.isMain(), Wait: j.wait(th)}
	task.Frames = make([]observe.SourceFrame, len(th.frames))
	for i, f := range th.frames {
		task.Frames[i] = f.SourceFrame
	}
	if task.Wait.State == observe.TaskAwaitsWork && th.whole {
		j.idle[th.stillness] = &task
	}
	return task
}

// program returns the main class or the jar. The rest of the command is arguments, which are values.
func (j *jvm) program() string {
	name, _, _ := strings.Cut(j.CString(j.U64(j.command), 512), " ")
	if name == "" {
		return ""
	}
	if name = path.Base(name); strings.HasSuffix(name, ".jar") || strings.HasSuffix(name, ".war") || strings.HasSuffix(name, "Main") {
		return name
	}
	return name[strings.LastIndexByte(name, '.')+1:]
}
