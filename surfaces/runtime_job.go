package surfaces

import (
	"errors"
	"io"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/headroom"
	"github.com/procwitness/procwitness/internal/native/memory"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/runtimes"
)

const (
	// runtimeBudget caps the bytes of memory that one job may fetch.
	runtimeBudget = 2 << 30
	// runtimeCacheBytes caps those that it holds at one time.
	runtimeCacheBytes  = 32 << 20
	reasonReaderFailed = "reader_failed"
)

type runtimeRequest struct {
	Open      binariesRequest
	Readers   []string
	PID       int
	ExePath   string
	Maps      []observe.Mapping
	Threads   []runtimeThread
	Functions [][]string       // of each distinct native stack
	Samples   map[int][]sample // by TID
	Within    time.Duration
}

type runtimeThread struct {
	TID, NSTID int
	Running    bool
	Call       observe.Call
	Stack      int // index into Functions
}

var runtimeJob = helper.Job[runtimeRequest, foundRuntime]{Name: "runtime", Risky: true, Run: func(req runtimeRequest, out *helper.Stream[foundRuntime]) error {
	if err := openProcess(req.Open, out.Dir(0), out.Begin, nil); err != nil {
		return err
	}
	if openFiles.memoryErr != nil {
		return openFiles.memoryErr
	}
	var wantDevice string
	open := func(m observe.Mapping) (runtimes.File, error) {
		file, size, err := openFiles.Open(unwind.Mapping{Start: m.Start, End: m.End, Path: m.Path, Device: m.Device, Inode: m.Inode})
		if gated, ok := errors.AsType[gatedError](err); ok {
			wantDevice = gated.device
		}
		return runtimes.File{ReaderAt: file, Size: size}, err
	}
	cache := newRuntimeCache(req)
	target := &runtimes.Target{
		PID: req.PID, ExePath: req.ExePath, Memory: cache, Maps: req.Maps, Threads: req.threads(out), Open: open, Clock: Now(),
	}
	readers := slices.DeleteFunc(slices.Clone(runtimeReaders), func(r runtimes.Reader) bool { return !slices.Contains(req.Readers, r.Name()) })
	var read observe.Runtime
	name, instance, err := openFiles.attach(target, readers)
	if err == nil {
		read, err = runtimes.ReadTwice(target, instance, cache.Forget)
	}
	if errors.Is(cache.Err(), memory.ErrBudget) {
		err = memory.ErrBudget
	}
	if unsupported, ok := errors.AsType[runtimes.Unsupported](err); ok {
		read.Version = unsupported.Version
	}
	if read.Covers = read.Covers && err == nil; read.Name == "" {
		read.Name = name
	}
	found := packRuntime(read)
	found.Outcome, found.WantDevice = worse(runtimeOutcome(name, err), found.Outcome), wantDevice
	out.Send(found)
	return nil
}}

// attach returns the runtime that this helper has found before in the same files, or else looks for one.
func (f *moduleFiles) attach(t *runtimes.Target, readers []runtimes.Reader) (string, runtimes.Instance, error) {
	if f.runtime != nil {
		return f.runtimeName, f.runtime, nil
	}
	name, instance, err := runtimes.Attach(t, readers)
	if lasting, lasts := instance.(runtimes.Lasting); lasts && err == nil {
		f.runtimeName, f.runtime = name, lasting
	}
	return name, instance, err
}

func newRuntimeCache(req runtimeRequest) *memory.Cache {
	const progressEvery = 20 * time.Millisecond
	step, told := helper.Step{Surface: observe.RuntimeTasks}, time.Now()
	cache := &memory.Cache{
		Source: announcedMemory{openFiles, step}, Maps: req.Maps, Budget: runtimeBudget, Keep: headroom.Share(runtimeCacheBytes, 8),
		File: func(m observe.Mapping) io.ReaderAt {
			if file := openFiles.mapped[moduleKey{m.Device, m.Inode}].file; file != nil {
				return file
			}
			return nil
		},
		Progress: func() {
			if time.Since(told) > progressEvery {
				openFiles.begin(openFiles.step)
				told = time.Now()
			}
		},
	}
	if req.Within > 0 {
		cache.Until = time.Now().Add(req.Within)
	}
	return cache
}

// announcedMemory keeps a stall on the process's memory from being laid to the file that was read before.
type announcedMemory struct {
	files *moduleFiles
	step  helper.Step
}

func (a announcedMemory) Read(addr uint64, buf []byte, absent memory.Absent) []byte {
	a.files.announce(a.step)
	helper.Claim(len(buf))
	return a.files.memory.Read(addr, buf, absent)
}

func (req *runtimeRequest) threads(out *helper.Stream[foundRuntime]) []runtimes.Thread {
	threads := make([]runtimes.Thread, len(req.Threads))
	for i, t := range req.Threads {
		threads[i] = runtimes.Thread{TID: t.TID, NSTID: t.NSTID, Running: t.Running, Call: t.Call, Functions: req.Functions[t.Stack]}
		for _, s := range req.Samples[t.TID] {
			data := make([]byte, s.Copy.Span.Len)
			if _, err := out.Files[1].ReadAt(data, s.Copy.Offset); err == nil {
				stack := unwind.Memory{{Addr: s.Copy.Span.Addr, Data: data}}
				threads[i].Samples = append(threads[i].Samples, runtimes.Sample{Regs: s.Regs.unpack(), Stack: stack})
			}
		}
	}
	return threads
}

// runtimeOutcome gives a reader's error a status. What is wrong with the memory leaves the bundle complete.
func runtimeOutcome(name string, err error) observe.Outcome {
	if known, ok := errors.AsType[observe.Outcome](err); ok {
		return known
	}
	switch {
	case err == nil:
		return observe.OK
	case errors.Is(err, runtimes.ErrAbsent):
		return observe.Empty("no_runtime")
	case errors.As(err, new(runtimes.Unsupported)):
		return observe.Fail(evidence.StatusUnsupported, "unknown_version", name+" "+err.Error())
	case errors.Is(err, memory.ErrBudget):
		return truncated(err.Error())
	case errors.Is(err, runtimes.ErrPanic):
		return observe.Fail(evidence.StatusIOError, reasonReaderFailed, name+": "+err.Error())
	}
	return observe.Fail(evidence.StatusIOError, "memory_unreadable", name+": "+err.Error())
}
