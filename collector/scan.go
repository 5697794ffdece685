package collector

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
)

const (
	allStates   = "all"
	stateLetter = "RSDTtZXPI"
)

// scanned is the result of a pass over the host's threads.
type scanned struct {
	*surfaces.Scan
	states  string
	engine  engineChoice
	leaks   []evidence.LeakedHelper
	helpers map[int]bool
}

// stateLetters spells states as ps does, where a small t is a state of its own.
func stateLetters(given string) (letters string) {
	if strings.EqualFold(given, allStates) {
		return allStates
	}
	for _, r := range cmp.Or(given, "D") {
		if r != 't' {
			r = unicode.ToUpper(r)
		}
		if r != ',' && !strings.ContainsRune(letters, r) {
			letters += string(r)
		}
	}
	return letters
}

func (c *Collector) beginScan(ctx context.Context, request ScanRequest) (*job, error) {
	if states := stateLetters(request.States); states == "" || states != allStates && strings.Trim(states, stateLetter) != "" {
		return nil, invalid(fmt.Sprintf("the state is all, or letters out of %s, not %.40q", stateLetter, request.States))
	}
	if err := request.validate(); err != nil {
		return nil, err
	}
	return c.begin(ctx, request.Options)
}

func (j *job) scan(states string) scanned {
	s := scanned{states: stateLetters(states)}
	letters := strings.TrimPrefix(s.states, allStates)
	session, reader := j.newReader()
	var useEBPF bool
	if s.engine, useEBPF = j.wantsEBPF(ebpfPaysFrom); useEBPF {
		if j.options.Engine == EngineAuto {
			s.engine.reason = "cheaper for a whole host"
		}
		s.engine.try(func() (outcome observe.Outcome) {
			s.Scan, outcome = reader.ScanWithEBPF(j.reading, letters)
			return outcome
		})
	}
	if s.Scan == nil {
		s.Scan = reader.ScanWithProc(j.reading, letters)
	}
	reader.FinishScan(j.reading, s.Scan, func() {
		if len(s.Threads) > 0 {
			s.helpers = j.helperPIDs()
		}
		session.Rest() // the helper ends while the threads are summed up
	})
	s.leaks = session.Close()
	j.nameScan(s.Scan)
	return s
}

// Scan emits one bundle for the host, with the threads in the requested states.
func (c *Collector) Scan(ctx context.Context, request ScanRequest, emit Emit) error {
	j, err := c.beginScan(ctx, request)
	if err != nil {
		return err
	}
	defer j.cancel()
	a := j.newAssembly(j.host.Subject)
	s := j.scan(strings.ReplaceAll(request.States, "t", "tT")) // whoever types small letters may mean either
	b := a.bundle
	for _, pid := range slices.Sorted(maps.Keys(s.Processes)) {
		b.Processes = append(b.Processes, processOf(s.Processes[pid]))
	}
	b.Threads, b.LeakedHelpers = a.threadsOf(nil, s.Threads), s.leaks
	for _, reading := range s.Readings {
		a.addSurface(reading)
	}
	s.engine.record(a)
	a.addContainers(&j.names, nil)
	a.addUniverse("state="+s.states, s.Outcome, s.Threads, s.Readings.Outcome(observe.ThreadState), observe.ThreadState, observe.KernelStack)
	a.finish()
	explain.ConcludeScan(s.Threads, s.states, b)
	_, err = j.fitted(emit)(b)
	return err
}
