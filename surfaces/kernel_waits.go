package surfaces

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/bpf"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/kernel/waits"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
)

type kernelWaitRecord struct {
	TID  int
	Wait observe.KernelWait
}

var kernelWaitsSource = source{
	id: observe.KernelWaits, from: ebpfSource, whyEmpty: "nothing_found",
	forget: func(t *Target) { t.KernelWaits = nil },
	jobs:   []helper.Servable{kernelWaitsJob}, read: readKernelWaits,
}

// readKernelWaits reads what some threads sleep on. A thread that cannot be read gets an empty entry.
func readKernelWaits(rd *read) observe.Outcome {
	t, tids := rd.target, []int{}
	all := maps.Clone(t.KernelWaits) // the earlier look keeps its own
	if all == nil {
		all = map[int]observe.KernelWait{}
	}
	for _, id := range rd.need.IDs {
		tids, all[int(id)] = append(tids, int(id)), all[int(id)]
	}
	var got []kernelWaitRecord
	outcome := run(rd, kernelWaitsJob, helper.Call[[]int, kernelWaitRecord]{
		Request: tids, Files: []*os.File{t.pin.Dir}, Each: func(record kernelWaitRecord) { got = append(got, record) },
	}).Outcome
	if !outcome.IsOK() {
		got = nil
	}
	for _, record := range got {
		all[record.TID] = record.Wait
	}
	t.KernelWaits = all
	if facts := kernelWaitsFacts(t.Process); outcome.IsOK() || len(facts.Waits) > 0 {
		observe.SetFacts(&rd.out, facts)
		for _, w := range facts.Waits {
			rd.out.Artifact = fmt.Appendf(rd.out.Artifact, "%d\t%s\n", w.TID, oneLine.Replace(kernelWaitText(w)))
		}
	}
	return outcome
}

// inKernel lends a helper's job the kernel's structs. The program is unloaded again, as the helper may go on to parse
// a target's files.
func inKernel(progress func(), use func(*waits.Kernel)) error {
	if !procfile.Native() {
		return errForeignProc()
	}
	memory, err := bpf.OpenMemory()
	if err != nil {
		return ebpfOutcome(err)
	}
	defer memory.Close()
	progress()
	use(waits.New(memory, os.Getpid(), progress))
	if err := memory.Err(); err != nil {
		return observe.Fail(evidence.StatusIOError, "iterator_failed", err.Error())
	}
	return nil
}

var kernelWaitsJob = helper.Job[[]int, kernelWaitRecord]{Name: "kernel_waits", Heavy: true, Run: func(tids []int, out *helper.Stream[kernelWaitRecord]) error {
	return inKernel(func() { out.Begin(helper.Step{}) }, func(kernel *waits.Kernel) {
		for _, tid := range tids {
			record := kernelWaitRecord{TID: tid, Wait: kernel.Wait(tid)}
			// The iterator goes by TID. Only this says that the TID was still the pinned process's.
			if !out.Dir(0).Has("task/" + strconv.Itoa(tid)) {
				record.Wait = observe.KernelWait{}
			}
			out.Send(record)
		}
	})
}}

// kernelWaitsFacts gives the threads that wait for the same thing one entry.
func kernelWaitsFacts(p *observe.Process) (facts evidence.KernelWaitsFacts) {
	const maxEntries = 256
	index := map[string]int{}
	for _, tid := range slices.Sorted(maps.Keys(p.KernelWaits)) {
		entry := kernelWaitEntry(p, p.KernelWaits[tid])
		text := kernelWaitText(entry)
		if i, known := index[text]; known {
			facts.Waits[i].Threads++
		} else if text != "" && len(facts.Waits) < maxEntries {
			entry.TID, entry.Threads = tid, 1
			index[text], facts.Waits = len(facts.Waits), append(facts.Waits, entry)
		}
	}
	return facts
}

func kernelWaitEntry(p *observe.Process, w observe.KernelWait) evidence.KernelWait {
	entry := evidence.KernelWait{Lookup: text.Escape(w.Path)}
	if w.Page != nil {
		entry.Page = text.Escape(p.NameOf(*w.Page))
	}
	if r := w.Request; r != nil {
		entry.FUSE = &evidence.FUSERequest{Device: r.Device, Opcode: r.Opcode, Taken: r.Taken}
	}
	if l := w.Lock; l != nil {
		object := text.Escape(cmp.Or(l.Variable, p.NameOf(l.File)))
		entry.Lock = &evidence.KernelLock{Guards: string(l.Guards), Object: object, Waiters: l.Waiters, Readers: l.Readers}
		if l.Readers == 0 {
			entry.Lock.OwnerPID, entry.Lock.OwnerTID = l.Owner.PID, l.Owner.TID
		}
		for _, candidate := range l.Candidates {
			entry.Lock.Candidates = append(entry.Lock.Candidates, candidate.TID)
		}
	}
	return entry
}

func kernelWaitText(w evidence.KernelWait) (text string) {
	if l := w.Lock; l != nil {
		text += fmt.Sprintf("lock=%s:%s waiters=%d owner=%d readers=%d candidates=%v ", l.Guards, l.Object, l.Waiters, l.OwnerTID, l.Readers, l.Candidates)
	}
	if r := w.FUSE; r != nil {
		text += fmt.Sprintf("fuse=%s opcode=%d taken=%t ", r.Device, r.Opcode, r.Taken)
	}
	if w.Page != "" {
		text += "page=" + w.Page + " "
	}
	if w.Lookup != "" {
		text += "lookup=" + w.Lookup + " "
	}
	return strings.TrimSuffix(text, " ")
}

var oneLine = strings.NewReplacer("\n", `\x0a`, "\t", `\x09`)
