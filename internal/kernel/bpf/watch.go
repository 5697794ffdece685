package bpf

import (
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf"
	ebpflink "github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// Watch counts the system calls of some processes as they return.
type Watch struct {
	objects callsObjects
	link    ebpflink.Link
}

// WatchOptions says whose calls to count. IDs are those of the caller's PID namespace.
type WatchOptions struct {
	PIDs []int
	// Families adds their descendants, but for the processes in Ignore and the descendants of those.
	Families bool
	Ignore   []int
	// Sleepers are the threads that Woken reports on.
	Sleepers []int
}

// StartWatch loads the program and attaches it. Every error is an *Unavailable.
func StartWatch(options WatchOptions) (*Watch, error) {
	w := &Watch{}
	if err := w.load(options); err != nil {
		return nil, err
	}
	if err := w.start(options); err != nil {
		w.Close()
		return nil, explain(err, nil)
	}
	return w, nil
}

func (w *Watch) load(options WatchOptions) error {
	spec, kernel, _, err := prepare(loadCalls)
	if err != nil {
		return err
	}
	spec.Maps["processes"].MaxEntries = uint32(len(options.PIDs) + len(options.Ignore) + 1)
	spec.Maps["sleepers"].MaxEntries = uint32(len(options.Sleepers) + 1)
	var families uint32
	if options.Families {
		families = 1
	}
	if err := errors.Join(spec.Variables["forms"].Set(callForms()), spec.Variables["families"].Set(families)); err != nil {
		return &Unavailable{Failed, err}
	}
	err = spec.LoadAndAssign(&w.objects, &ebpf.CollectionOptions{Programs: ebpf.ProgramOptions{KernelTypes: kernel}})
	if refusal, ok := errors.AsType[*ebpf.VerifierError](err); ok {
		return explain(err, fmt.Appendf(nil, "%+v", refusal))
	}
	if err != nil {
		return explain(err, nil)
	}
	return nil
}

func (w *Watch) start(options WatchOptions) (err error) {
	for _, pid := range options.Ignore {
		err = errors.Join(err, w.objects.Processes.Put(uint32(pid), callsWatched{Ignore: 1}))
	}
	for _, pid := range options.PIDs {
		err = errors.Join(err, w.objects.Processes.Put(uint32(pid), callsWatched{}))
	}
	for _, tid := range options.Sleepers {
		err = errors.Join(err, w.objects.Sleepers.Put(uint32(tid), uint32(0)))
	}
	if err != nil {
		return err
	}
	// The library would first load a program of its own, to see whether the kernel can do this.
	begin := struct {
		program uint32
		_       [19]uint32
	}{program: uint32(w.objects.Begin.FD())}
	if _, err := call(unix.BPF_PROG_TEST_RUN, &begin); err != nil {
		return err
	}
	w.link, err = ebpflink.AttachRawTracepoint(ebpflink.RawTracepointOptions{Name: "sys_exit", Program: w.objects.ProcwitnessExit})
	if errors.Is(err, os.ErrNotExist) {
		return errors.New("this kernel has no tracepoint sys_exit")
	}
	return err
}

// Stop detaches the program. What it counted can still be read.
func (w *Watch) Stop() {
	if w.link != nil {
		_ = w.link.Close()
		w.link = nil
	}
}

// Close stops the watch and frees it.
func (w *Watch) Close() {
	w.Stop()
	_ = w.objects.Close()
}

// Distinct returns how many different calls have been seen so far.
func (w *Watch) Distinct() (n uint64) {
	_ = w.objects.Used.Get(&n) // it is mapped memory
	return n
}

// Woken returns the watched process of a sleeper once that has returned from a call, and until then 0.
func (w *Watch) Woken(tid int) int {
	var pid uint32
	_ = w.objects.Sleepers.Lookup(uint32(tid), &pid) // a thread that is no sleeper never wakes
	return int(pid)
}

// Lost returns how many calls of a process there was no room to record.
func (w *Watch) Lost(pid int) uint64 {
	var watched callsWatched
	_ = w.objects.Processes.Lookup(uint32(pid), &watched) // a process that is not watched lost none
	return watched.Lost
}
