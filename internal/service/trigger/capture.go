package trigger

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/renameio/v2"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
)

// Order asks for one bundle: of a process, or, if States is set, of the host's threads in those states.
type Order struct {
	Rule       string
	PID        int
	StartTicks uint64
	States     string
	// Keep is shown the raw bundle, and says whether to seal and store it.
	Keep func(*evidence.Bundle) bool
}

// Result is what an Order gave.
type Result struct {
	Bundle   string // its ID; empty if it was not kept
	StoreErr error
}

// Capture carries out an Order.
type Capture func(context.Context, Order) (Result, error)

type job struct {
	rule  *rule
	spec  Rule
	hangs []hang
	storm bool
}

// enqueue needs mu, and room in the queue.
func (e *Engine) enqueue(r *rule, hangs []hang, storm bool) {
	r.remember(hangs)
	e.jobs <- job{r, r.Rule, hangs, storm}
}

// Run makes the queued captures, one at a time, until ctx ends.
func (e *Engine) Run(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case j := <-e.jobs:
			e.run(ctx, j)
			// The memo must not claim a capture that a stop has cut short, or may yet prevent.
			if len(e.jobs) == 0 && ctx.Err() == nil {
				e.writeMemo()
			}
		case <-ctx.Done():
		}
	}
}

func (e *Engine) run(ctx context.Context, j job) {
	run := Run{Outcome: Captured, PIDs: pids(j.hangs)}
	order := Order{Rule: j.spec.Name, PID: j.hangs[0].process.pid, StartTicks: j.hangs[0].process.start}
	if j.storm {
		run.Outcome, order = Summarised, Order{Rule: j.spec.Name, States: states(j.hangs)}
	}
	var keepErr error
	order.Keep = func(b *evidence.Bundle) bool {
		if j.spec.Keep == nil {
			return true
		}
		limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), runLimit)
		defer cancel()
		keep, err := j.spec.Keep.eval(limited, verdictRecord(b))
		keepErr = err
		// A broken predicate must not throw evidence away.
		return keep || err != nil
	}
	result, err := e.capture(ctx, order)

	now := time.Now()
	e.mu.Lock()
	defer e.mu.Unlock()
	if keepErr != nil {
		e.record(now, j.rule, Run{Outcome: Failed, Reason: fmt.Sprint("keep: ", keepErr), PIDs: run.PIDs})
	}
	run.Bundle = result.Bundle
	switch {
	case errors.Is(err, collector.ErrNoTarget):
		run.Outcome, run.Reason = Suppressed, reasonExited
	case err != nil:
		run.Outcome, run.Reason = Failed, fmt.Sprint("capture: ", err)
		j.rule.forget(j.hangs) // so it is tried again, within the rate cap
	case result.Bundle == "":
		run.Outcome = Discarded
		delete(j.rule.cooling, j.hangs[0].process) // an idle thread must not shield a later deadlock
	case result.StoreErr != nil:
		run.Reason = fmt.Sprint("not stored: ", result.StoreErr)
	}
	e.record(now, j.rule, run)
}

func states(hangs []hang) string {
	var letters []byte
	for _, h := range hangs {
		for _, s := range h.threads {
			letters = append(letters, s.State...)
		}
	}
	slices.Sort(letters)
	return string(slices.Compact(letters))
}

// memo is the stored form of every rule's handled threads.
type memo struct {
	Format  int         `json:"format"`
	Threads []memoEntry `json:"threads"`
}

type memoEntry struct {
	Rule       string `json:"rule"`
	TID        int    `json:"tid"`
	StartTicks uint64 `json:"start_ticks"`
	Switches   uint64 `json:"switches"`
}

const memoFormat = 1

func (e *Engine) writeMemo() {
	m := memo{Format: memoFormat}
	e.mu.Lock()
	for _, r := range e.rules {
		for id, switches := range r.handled {
			m.Threads = append(m.Threads, memoEntry{r.Name, id.tid, id.start, switches})
		}
	}
	e.mu.Unlock()
	data, err := json.Marshal(m)
	if err == nil {
		err = renameio.WriteFile(e.memo, data, 0o600, renameio.WithTempDir(filepath.Dir(e.memo)))
	}
	if err != nil {
		e.log.Warn("a restart will capture these hangs again", "error", err)
	}
}

func (e *Engine) readMemo() map[string]map[threadID]uint64 {
	var m memo
	data, err := os.ReadFile(e.memo)
	if err == nil {
		err = json.Unmarshal(data, &m)
	}
	if err != nil || m.Format != memoFormat {
		if !errors.Is(err, fs.ErrNotExist) {
			e.log.Warn("hangs from before the restart will be captured again", "file", e.memo, "format", m.Format, "error", err)
		}
		return nil
	}
	handled := map[string]map[threadID]uint64{}
	for _, t := range m.Threads {
		if handled[t.Rule] == nil {
			handled[t.Rule] = map[threadID]uint64{}
		}
		handled[t.Rule][threadID{t.TID, t.StartTicks}] = t.Switches
	}
	return handled
}
