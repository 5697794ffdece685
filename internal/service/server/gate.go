package server

import (
	"context"
	"fmt"
	"net/http"

	"golang.org/x/sync/semaphore"
)

// gate lets a fixed amount of work in and a fixed number wait, first come first served.
type gate struct {
	limit   string // in words
	size    int64
	working *semaphore.Weighted
	present chan struct{}
}

func newGate(what string, working, waiting int) *gate {
	limit := fmt.Sprintf("%d %s at a time, and queues %d more", working, what, waiting)
	return &gate{limit, int64(working), semaphore.NewWeighted(int64(working)), make(chan struct{}, working+waiting)}
}

// newByteGate is for work whose memory grows with its input.
func newByteGate(what string, bytes int64, present int) *gate {
	limit := fmt.Sprintf("%d MiB of %s at a time, and at most %d requests for that", bytes>>20, what, present)
	return &gate{limit, bytes, semaphore.NewWeighted(bytes), make(chan struct{}, present)}
}

func (g *gate) enter(ctx context.Context) (leave func(), err error) { return g.enterWith(ctx, 1) }

// enterWith refuses with 429 when the queue is full or does not move. Work larger than the gate goes alone.
func (g *gate) enterWith(ctx context.Context, weight int64) (leave func(), err error) {
	select {
	case g.present <- struct{}{}:
	default:
		return nil, g.busy()
	}
	queued, cancel := context.WithTimeoutCause(ctx, queueTimeout, g.busy())
	defer cancel()
	weight = min(weight, g.size)
	if g.working.Acquire(queued, weight) != nil {
		<-g.present
		return nil, context.Cause(queued)
	}
	return func() { g.working.Release(weight); <-g.present }, nil
}

func (g *gate) busy() error {
	return refuse(http.StatusTooManyRequests, "the daemon is busy: it takes %s", g.limit)
}
