package surfaces

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/bpf"
	"github.com/procwitness/procwitness/internal/kernel/headroom"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

// Some work takes as long as all the other reads together, so the helper begins it early, in the background of its other
// jobs. The job that needs the result waits for it as for any read. If the helper is lost meanwhile, that job does the work.

// begunFile is a file of a target, or of the host if that is nil.
type begunFile struct {
	target *Target
	name   string
}

// BeginEBPF begins to load the iterator, unless it is loaded or has been refused.
func (r *Reader) BeginEBPF(ctx context.Context) {
	if files, outcome := r.program.get(); files == nil && outcome.IsOK() && !headroom.Tight() {
		_ = ask(ctx, r, nil, 0, beginLoadJob, helper.Call[bool, bool]{Surface: observe.EBPF})
	}
}

// BeginLocks begins to read the host's locks, for which the kernel first waits for an RCU grace period.
func (r *Reader) BeginLocks(ctx context.Context) {
	r.beginFile(ctx, nil, observe.Locks, locksPath, locksLimit)
}

// BeginMaps begins to read the memory map, which has two lines for each thread.
func (r *Reader) BeginMaps(ctx context.Context, t *Target) {
	if _, stalled := t.behind(mapsFile.needs); !stalled {
		r.beginFile(ctx, t, mapsFile.id, mapsFile.name, mapsFile.limit)
	}
}

func (r *Reader) beginFile(ctx context.Context, t *Target, surface, name string, limit int) {
	if !headroom.Tight() {
		request := filesRequest{Names: []string{name}, Limit: limit, Begun: Now().Monotonic}
		r.begun[begunFile{t, name}] = request.Begun
		_ = ask(ctx, r, t, 0, beginFileJob, helper.Call[filesRequest, bool]{Surface: surface, Request: request})
	}
}

// begunLoad waits for the load that beginLoadJob has begun.
var begunLoad atomic.Pointer[func() (*bpf.Program, error)]

var beginLoadJob = helper.Job[bool, bool]{Name: "begin_load", Heavy: true, Run: func(bool, *helper.Stream[bool]) error {
	if load := sync.OnceValues(bpf.Load); begunLoad.CompareAndSwap(nil, &load) {
		go load() //nolint:errcheck // the next caller gets the error
	}
	return nil
}}

// begunRead is the read of a file that is under way in a helper.
type begunRead struct {
	asked    time.Duration // which tells it from one that an earlier reader left behind
	progress chan struct{} // closed once file is set
	file     fileContent
}

// begunReads has the last of each name.
var begunReads sync.Map

var beginFileJob = helper.Job[filesRequest, bool]{Name: "begin_file", Heavy: true, Run: func(req filesRequest, out *helper.Stream[bool]) error {
	dir, began := procfile.Root, time.Now()
	if len(out.Files) > 0 { // the job's own is closed when it ends
		own, err := out.Dir(0).Open(".")
		if err != nil {
			return err
		}
		dir = own
	}
	r := &begunRead{asked: req.Begun, progress: make(chan struct{}, 1)}
	begunReads.Store(req.Names[0], r)
	go func() {
		defer close(r.progress)
		r.file = readFile(dir, req.Names[0], req.Limit, func() {
			select {
			case r.progress <- struct{}{}:
			default:
			}
		})
		if r.file.At, r.file.Took = Now().Monotonic, time.Since(began); dir != procfile.Root {
			dir.Close()
		}
	}()
	return nil
}}

// takeBegun returns the read of a file that was asked for at a time, or nil.
func takeBegun(name string, asked time.Duration) *begunRead {
	if found, ok := begunReads.LoadAndDelete(name); ok && found.(*begunRead).asked == asked {
		return found.(*begunRead)
	}
	return nil
}

func (r *begunRead) wait(progress func()) fileContent {
	for range r.progress {
		progress()
	}
	return r.file
}
