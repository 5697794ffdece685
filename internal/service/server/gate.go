package server

import (
	"context"
	"net/http"
	"time"
)

// gate lets a fixed number work and a fixed number wait, first come first served.
type gate struct {
	what             string
	working, present chan struct{}
}

func newGate(what string, working, waiting int) *gate {
	return &gate{what, make(chan struct{}, working), make(chan struct{}, working+waiting)}
}

// enter refuses with 429 when the queue is full or does not move.
func (g *gate) enter(ctx context.Context) (leave func(), err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	select {
	case g.present <- struct{}{}:
	default:
		return nil, g.busy()
	}
	select {
	case g.working <- struct{}{}:
		return func() { <-g.working; <-g.present }, nil
	case <-time.After(queueTimeout):
		err = g.busy()
	case <-ctx.Done():
		err = ctx.Err()
	}
	<-g.present
	return nil, err
}

func (g *gate) busy() error {
	return refuse(http.StatusTooManyRequests, "the daemon is busy: it takes %d %s at a time, and queues %d more", cap(g.working), g.what, cap(g.present)-cap(g.working))
}
