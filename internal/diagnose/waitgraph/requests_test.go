package waitgraph

import (
	"testing"
	"time"
)

// A server has two requests, and a thread in another lock for each.
func TestARequestLeadsToItsOwnThreadThoughTheClockDrifts(t *testing.T) {
	const first, second = 10 * time.Second, 10200 * time.Millisecond
	client, server := Actor{Process: Process{PID: 1}}, Process{PID: 2}
	for _, late := range []time.Duration{0, 100 * time.Millisecond, 400 * time.Millisecond} {
		for want, request := range map[int]Edge{
			3: {Asked: []time.Duration{first}},
			4: {Asked: []time.Duration{second}, Earlier: []time.Duration{first}},
		} {
			request.Waiters, request.Holders = []Actor{client}, []Holder{{Actor: Actor{Process: server}}}
			request.Posture, request.Aim, request.Drift = Expects, Request, time.Second
			edges := []*Edge{&request}
			for i, began := range []time.Duration{first, second} {
				holder := Actor{Process: Process{PID: 3 + i}, TID: 1}
				edges = append(edges, &Edge{Waiters: []Actor{holder}, Posture: Sleeps}, &Edge{
					Waiters: []Actor{{Process: server, TID: 1 + i}}, Holders: []Holder{{Actor: holder}},
					Posture: Locked, Follow: Listens, Excuse: Toils, Began: []time.Duration{began + late},
				})
			}
			if got := New(edges).Trace(client).Culprits; len(got) != 1 || got[0].Process.PID != want {
				t.Errorf("%v late: got %v, want PID %d", late, got, want)
			}
		}
	}
}
