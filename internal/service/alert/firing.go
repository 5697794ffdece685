package alert

import (
	"context"
	"errors"
	"slices"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/service/recorder"
	"github.com/procwitness/procwitness/internal/service/store"
)

const maxRemembered = 4096

// firing is what memory knows of one firing of an alert. The store remembers across restarts, and memory
// while the store cannot or no longer does.
type firing struct {
	origin string
	// turn is held by the delivery that acts on the firing, and guards the fields below. Each member of an
	// Alertmanager cluster may deliver it at the same moment.
	turn   chan struct{}
	known  bool // done is settled by memory, and no longer by the store
	done   bool
	writes recorder.Writes // that wait for a stuck disk
}

// once calls act unless the firing is done, which it is only when its bundles are stored.
func (r *Receiver) once(
	ctx context.Context, origin string, target collector.Request, act func() (Outcome, recorder.Writes),
) Outcome {
	f := r.recall(origin)
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
		return deferred(ctx.Err())
	}
	if f.writes != nil {
		ended, err := f.writes.Result()
		if !ended {
			return deferred(errors.New("its bundles are still waiting for the disk"))
		}
		f.known, f.done, f.writes = true, err == nil, nil
	}
	if !f.known {
		// A selection is whole only with its host bundle, which comes last.
		_, f.done = r.stored(origin, func(kind evidence.SubjectKind) bool {
			return kind == evidence.SubjectHost || (target.PID != 0 && kind == evidence.SubjectProcess)
		})
		f.known = f.done
	}
	if f.done {
		return Outcome{Action: Repeated}
	}
	o, writes := act()
	f.done, f.writes = o.Action != Deferred, writes
	f.known = f.known || f.done || len(o.Bundles) > 0
	return o
}

func (r *Receiver) recall(origin string) *firing {
	r.mu.Lock()
	defer r.mu.Unlock()
	f := &firing{origin: origin, turn: make(chan struct{}, 1)}
	if i := slices.IndexFunc(r.firings, func(f *firing) bool { return f.origin == origin }); i >= 0 {
		f = r.firings[i]
		r.firings = slices.Delete(r.firings, i, i+1)
	}
	r.firings = append(r.firings[max(0, len(r.firings)+1-maxRemembered):], f)
	return f
}

func (r *Receiver) stored(origin string, wanted func(evidence.SubjectKind) bool) (store.Entry, bool) {
	// A store that cannot be listed has nothing to show.
	page, _ := r.Recorder.Store.List(store.Query{Limit: 1, Match: func(e *store.Entry) bool {
		return e.Origin == origin && wanted(e.Subject.Kind)
	}})
	if len(page.Bundles) == 0 {
		return store.Entry{}, false
	}
	return page.Bundles[0], true
}
