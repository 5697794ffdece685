package collector

import (
	"fmt"
	"time"

	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
	"github.com/procwitness/procwitness/surfaces"
)

// ebpfPaysFrom is the number of threads at which loading the iterator costs less than reading five
// files for each.
const ebpfPaysFrom = 128

// engineChoice is which engine a collection used, and why.
type engineChoice struct {
	used    Engine
	reason  string
	reading *observe.Reading // set once the iterator has been tried
}

// wantsEBPF decides which engine reads a number of threads.
func (j *job) wantsEBPF(threads int) (choice engineChoice, yes bool) {
	switch {
	case j.options.Engine != EngineAuto:
		return engineChoice{used: j.options.Engine, reason: "asked for"}, j.options.Engine == EngineEBPF
	case j.config.Resident || j.program.Loaded():
		return engineChoice{used: EngineEBPF, reason: "the iterator stays loaded"}, true
	case threads >= ebpfPaysFrom:
		return engineChoice{used: EngineEBPF, reason: fmt.Sprintf("cheaper for %d threads or more", ebpfPaysFrom)}, true
	}
	return engineChoice{used: EngineProcfs, reason: fmt.Sprintf("cheaper for fewer than %d threads", ebpfPaysFrom)}, false
}

// try runs a read with the iterator, and records the fallback if that fails.
func (e *engineChoice) try(read func() observe.Outcome) bool {
	started := time.Now()
	outcome := read()
	e.reading = &observe.Reading{ID: observe.EBPF, Source: "eBPF task iterator", Outcome: outcome, Duration: time.Since(started)}
	if outcome.IsOK() {
		e.reading.Reason = "loaded"
		return true
	}
	e.used, e.reason = EngineProcfs, "eBPF could not be used: "+outcome.Detail
	return false
}

// fetchesRegisters reports whether the iterator may fetch a register that a user stack needs and /proc lacks.
func (e *engineChoice) fetchesRegisters(j *job, r *surfaces.Reader) bool {
	if j.options.Engine == EngineAuto && e.reading == nil && e.try(func() observe.Outcome { return r.LoadEBPF(j.reading) }) {
		e.used, e.reason = EngineEBPF, "a user stack needed a register that /proc lacks"
	}
	return e.used == EngineEBPF
}

func (e *engineChoice) record(a *assembly) {
	a.bundle.Collector.Engine, a.bundle.Collector.EngineReason = string(e.used), text.Escape(e.reason)
	if e.reading != nil {
		a.addSurface(*e.reading)
	}
}
