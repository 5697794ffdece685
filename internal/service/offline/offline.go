// Package offline answers for a daemon from its state directory, whether or not the daemon is running.
package offline

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/service/episode"
	"github.com/procwitness/procwitness/internal/service/listing"
	"github.com/procwitness/procwitness/internal/service/store"
)

// diskTimeout is how long the directory may take to read. Its disk may be what is stuck.
const diskTimeout = 30 * time.Second

// Dir has the methods by which a client reads what a daemon has stored.
type Dir struct {
	path   string
	store  *store.Store
	verify evidence.VerifyOptions
}

// Open reads the index of a state directory. What it leaves out is logged.
func Open(ctx context.Context, path string, verify evidence.VerifyOptions, log hclog.Logger) (*Dir, error) {
	return inTime(ctx, path, func() (*Dir, error) {
		s, damaged, err := store.Inspect(path, log)
		if damaged > 0 {
			log.Warn("stored bundles are damaged, and left out", "count", damaged)
		}
		return &Dir{path, s, verify}, err
	})
}

func inTime[T any](ctx context.Context, path string, read func() (T, error)) (none T, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, diskTimeout, fmt.Errorf("the disk of %s did not answer within %v", path, diskTimeout))
	defer cancel()
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := read()
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// List returns one page of the stored bundles.
func (d *Dir) List(_ context.Context, q client.Query) (client.Page, error) {
	page, err := d.store.List(listing.Query(q))
	return listing.Page(page), err
}

// Pull returns a stored bundle, verified.
func (d *Dir) Pull(ctx context.Context, id string) (sealed client.Sealed, err error) {
	packed, err := d.store.Get(ctx, id)
	if err == nil {
		sealed.Data, err = packed.Bytes()
	}
	if err == nil {
		sealed.Bundle, err = evidence.Verify(sealed.Data, d.verify)
	}
	if err != nil {
		return client.Sealed{}, fmt.Errorf("bundle %s in %s: %w", id, d.path, err)
	}
	return sealed, nil
}

// History returns the episodes that overlap a span of time.
func (d *Dir) History(ctx context.Context, since, until time.Time) (client.History, error) {
	return inTime(ctx, d.path, func() (history client.History, err error) {
		history.Episodes, history.Problems, err = episode.Inspect(episode.Dir(d.path), since, until)
		if slices.ContainsFunc(history.Episodes, func(e evidence.Episode) bool { return e.Open }) {
			history.Problems = append(history.Problems, "this is read from the files: an open episode may have ended while no daemon ran")
		}
		return history, err
	})
}
