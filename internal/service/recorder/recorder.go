// Package recorder runs a collection for the daemon, whoever asked for it, and seals, stores and
// counts its bundles.
//
// It imports request, evidence, store and metrics.
package recorder

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"sync"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/request"
	"github.com/procwitness/procwitness/internal/service/metrics"
	"github.com/procwitness/procwitness/internal/service/store"
)

// maxStoreWait is for a large selection on a disk that answers, but slowly.
const maxStoreWait = 5 * time.Second

// Recorder is safe for concurrent use.
type Recorder struct {
	Collector request.Collector
	Store     *store.Store
	Metrics   *metrics.Metrics

	mu    sync.Mutex
	due   map[*Job]time.Time // of each running collection
	ended uint64
}

// Job is one collection.
type Job struct {
	Plan   request.Plan
	Origin string
	// Prepare, if set, may change each raw bundle, or drop it by returning false.
	Prepare func(*evidence.Bundle) bool
	// Deliver, if set, is given the sealed bytes of each bundle.
	Deliver func([]byte)
}

// Result is what a job left in the store.
type Result struct {
	IDs      []string
	StoreErr error // why some of them are not safe on disk
}

// Run returns an error only if the collection failed. Bundles made before that are in the Result.
func (r *Recorder) Run(ctx context.Context, job Job) (Result, error) {
	began := time.Now()
	defer r.watch(&job, began.Add(job.Plan.Timeout))()
	var (
		result Result
		writes []func() error
		key    = sync.OnceValue(r.Store.Key)
	)
	err := job.Plan.Run(ctx, r.Collector, func(b *evidence.Bundle) (string, error) {
		if job.Prepare != nil && !job.Prepare(b) {
			return "", nil
		}
		data, err := r.seal(b, key(), job.Origin)
		if err != nil {
			return "", err
		}
		result.IDs, writes = append(result.IDs, b.ID()), append(writes, r.Store.Begin(b, data, job.Origin))
		if job.Deliver != nil {
			job.Deliver(data)
		}
		return b.Seal.Digest, nil
	})
	result.StoreErr = await(writes)
	r.Metrics.Collection(job.Origin, time.Since(began), err)
	return result, err
}

// await stops at the first failure, which settles the answer: each further wait could cost a deadline.
func await(writes []func() error) error {
	began := time.Now()
	for i, wait := range writes {
		if time.Since(began) > maxStoreWait {
			return fmt.Errorf("the disk is slow, and %d bundles are still being written", len(writes)-i)
		}
		if err := wait(); err != nil {
			return err
		}
	}
	return nil
}

// Keep seals and stores a bundle that the daemon made by itself.
func (r *Recorder) Keep(b *evidence.Bundle, origin string) (Result, error) {
	data, err := r.seal(b, r.Store.Key(), origin)
	if err != nil {
		return Result{}, err
	}
	return Result{IDs: []string{b.ID()}, StoreErr: r.Store.Put(b, data, origin)}, nil
}

func (r *Recorder) seal(b *evidence.Bundle, key ed25519.PrivateKey, origin string) ([]byte, error) {
	data, err := evidence.BuiltinContract().Seal(b, key)
	if err != nil {
		return nil, fmt.Errorf("sealing: %w", err)
	}
	r.Metrics.Bundle(origin, b)
	return data, nil
}

func (r *Recorder) watch(job *Job, deadline time.Time) (done func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.due == nil {
		r.due = map[*Job]time.Time{}
	}
	r.due[job] = deadline
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.due, job)
		r.ended++
	}
}

// Ended counts the collections that have ended.
func (r *Recorder) Ended() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ended
}

// Overdue returns how far the most overdue running collection is past its deadline, or zero.
func (r *Recorder) Overdue() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	var worst time.Duration
	for _, deadline := range r.due {
		worst = max(worst, time.Since(deadline))
	}
	return worst
}
