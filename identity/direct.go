// Package identity pins a process, and tells before sealing whether it is still the same one.
//
// Its reads are the direct lane: they run in the calling process, under a deadline. It imports only
// evidence, observe and procfile.
package identity

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// maxOutstanding caps the direct reads in the kernel, abandoned ones included. Each holds a thread.
const maxOutstanding = 32

// Lane runs direct reads. The zero value is ready, and one serves a whole program.
type Lane struct {
	mu sync.Mutex
	// outstanding has an entry for each target that is being read; it is closed when the read ends.
	outstanding map[int]chan struct{}
}

// enter waits for the target's turn, and returns the function that ends it.
func (l *Lane) enter(ctx context.Context, pid int, expired <-chan time.Time) (func(), error) {
	for {
		l.mu.Lock()
		earlier, busy := l.outstanding[pid]
		if !busy {
			defer l.mu.Unlock()
			if len(l.outstanding) >= maxOutstanding {
				return nil, observe.Fail(evidence.StatusSelfError, "direct_reads_exhausted",
					fmt.Sprintf("%d earlier reads of identity files have not returned", maxOutstanding))
			}
			if l.outstanding == nil {
				l.outstanding = map[int]chan struct{}{}
			}
			done := make(chan struct{})
			l.outstanding[pid] = done
			return func() {
				l.mu.Lock()
				defer l.mu.Unlock()
				delete(l.outstanding, pid)
				close(done)
			}, nil
		}
		l.mu.Unlock()
		select {
		case <-earlier:
		case <-expired:
			return nil, observe.Behind("an earlier read of this process's identity")
		case <-ctx.Done():
			return nil, observe.Ended(ctx)
		}
	}
}

// direct runs read on a thread that can be abandoned. What read returns after that is dropped, so
// it must share nothing with its caller but what it is given by value.
func direct[T any](ctx context.Context, l *Lane, pid int, limit time.Duration, read func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	var none T
	timer := time.NewTimer(limit)
	defer timer.Stop()
	leave, err := l.enter(ctx, pid, timer.C)
	if err != nil {
		return none, err
	}
	results := make(chan result, 1)
	go func() {
		value, err := read()
		leave()
		results <- result{value, err}
	}()
	select {
	case r := <-results:
		return r.value, r.err
	case <-timer.C:
		return none, observe.Fail(evidence.StatusTimeout, observe.ReasonNoProgress, "no answer in "+limit.String())
	case <-ctx.Done():
		return none, observe.Ended(ctx)
	}
}
