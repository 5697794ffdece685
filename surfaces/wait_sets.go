package surfaces

import (
	"slices"
	"time"

	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

// The set of descriptors of a poll or select is there only while the call lasts: the kernel clears that of select as
// it returns, and the program then reuses the memory. Read between two rounds of a loop, it would look like a sleep.

// maxSetPauses caps the pauses, of a millisecond each, for all the sets of one read.
const maxSetPauses = 100

func isSet(shape observe.Shape) bool {
	return shape == observe.ShapePollSet || shape == observe.ShapeFDSet
}

// callersOfSets returns, for the address of each set, a thread whose call has it among its arguments.
func callersOfSets(threads []observe.Thread, peeks []observe.Peek) map[uint64]int {
	callers := map[uint64]int{}
	for _, peek := range peeks {
		if isSet(peek.Shape) {
			callers[peek.Addr] = 0
		}
	}
	for i := range threads {
		for _, arg := range threads[i].Call.Args {
			if _, wanted := callers[arg]; wanted {
				callers[arg] = threads[i].TID
			}
		}
	}
	return callers
}

// setReader reads sets, inside a helper.
type setReader struct {
	*threadReader
	dir    procfile.Dir
	pauses int
}

// during repeats a read until the thread has slept in its call throughout, and reports whether it has.
func (s *setReader) during(r peekRequest, read func()) bool {
	for ; ; s.pauses++ {
		before := s.counters(s.dir, r.PID, r.TID)
		read()
		// A thread shows as asleep a moment before its switch is counted. This file answers only after that.
		text, _ := s.file(s.dir, r.PID, r.TID, "syscall")
		call, _ := parseSyscall(text) // after any failure, the call is not known
		after := s.counters(s.dir, r.PID, r.TID)
		slept := !before.Running && after == before && call.Known && slices.Contains(call.Args[:], r.Addr)
		if slept || after.Gone || s.pauses == maxSetPauses {
			return slept
		}
		time.Sleep(time.Millisecond)
	}
}
