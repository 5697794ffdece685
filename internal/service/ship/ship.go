package ship

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/hashicorp/go-hclog"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/service/memory"
	"github.com/procwitness/procwitness/internal/service/store"
	"github.com/procwitness/procwitness/internal/text"
)

const (
	firstPause   = 250 * time.Millisecond
	longestPause = 30 * time.Second
	// readTries is how often a stored file may fail to read before the bundles behind it go first.
	readTries = 5
)

// errUnreadable marks a fault of one stored file.
var errUnreadable = errors.New("the stored bundle cannot be read")

// Options are what shipping needs of the daemon. All are required.
type Options struct {
	Store    *store.Store
	StateDir string // holds ship.json
	Host     string // for bundles whose subject names no host
	Log      hclog.Logger
	Metrics  *Metrics
	Memory   *memory.Governor
}

// Run ships the store's bundles, oldest first, until ctx ends. It returns at once if c is not
// enabled. Faults are logged, counted and tried again. c must be valid, and only one Run may use a
// state directory at a time.
func Run(ctx context.Context, c Config, o Options) {
	if !c.Enabled() {
		return
	}
	s := &shipper{Options: o, config: c}
	defer s.Metrics.inHand.Store(nil)
	var err error
	if s.progress, err = loadProgress(o.StateDir, c.destination()); err != nil {
		s.Log.Warn("shipping starts over from the oldest stored bundle", "cause", err)
	}
	for pause := firstPause; ctx.Err() == nil; {
		if err := s.step(ctx); err == nil {
			pause = firstPause
			s.Metrics.setFailure(nil)
		} else if ctx.Err() == nil {
			s.failed(err)
			// The jitter keeps a fleet from returning all at once.
			select {
			case <-time.After(pause/2 + rand.N(pause/2)):
			case <-ctx.Done():
			}
			pause = min(2*pause, longestPause)
		}
	}
}

type shipper struct {
	Options
	config     Config
	progress   progress
	readFaults int       // of the bundle in hand
	warnedAt   time.Time // zero while shipping works
	saveFailed bool
	overwrites bool // the server does not implement If-None-Match
}

// step ships the bundle in hand, if there is one, and takes the next.
func (s *shipper) step(ctx context.Context) error {
	s.Metrics.inHand.Store(s.progress.InHand)
	if p := s.progress.InHand; p != nil {
		s.Store.Shipped(s.progress.Cursor, p.ID)
		if err := s.settle(p, s.send(ctx, p)); err != nil {
			return err
		}
		s.progress.InHand, s.readFaults = nil, 0
	} else if s.progress.Cursor != "" {
		s.Store.Shipped(s.progress.Cursor, "")
		// An empty store has a cursor too, and must give it before it can drop anything.
		if err := s.Store.Wait(ctx, s.progress.Cursor); err != nil && !errors.Is(err, store.ErrBadCursor) {
			return err
		}
	}
	return s.takeNext()
}

func (s *shipper) takeNext() error {
	page, err := s.Store.List(store.Query{After: s.progress.Cursor, Limit: 1})
	if errors.Is(err, store.ErrBadCursor) {
		s.progress.Cursor = ""
	}
	if err != nil {
		return err
	}
	if page.Reset {
		s.Log.Warn("the store is not the one that was being shipped, so shipping starts over from its oldest bundle")
	}
	if page.Removed > 0 {
		s.drop(dropRetention, page.Removed)
	}
	s.progress.Cursor = page.Next
	for _, e := range page.Bundles {
		s.progress.InHand = &pending{e.ID, e.Origin, e.StoredAt, time.Now()}
	}
	// A full disk is when bundles most need to leave it, so shipping goes on from memory.
	if err = s.progress.save(s.StateDir); err != nil && !s.saveFailed {
		s.Log.Warn("the progress of shipping cannot be saved; a restart will offer some bundles again", "error", err)
	}
	s.saveFailed = err != nil
	return nil
}

// send puts the summary last, so that no row names a bundle that is not there.
func (s *shipper) send(ctx context.Context, p *pending) error {
	packed, err := s.Store.Get(ctx, p.ID)
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrUnavailable) || ctx.Err() != nil {
		return cmp.Or(err, ctx.Err())
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errUnreadable, err)
	}
	done, err := s.Memory.Parse(ctx, packed.Size())
	if err != nil {
		return err
	}
	data, keys, summary, err := s.unpack(packed, p.Origin)
	done()
	if err != nil {
		return fmt.Errorf("%w: %w", errUnreadable, err)
	}
	bucket, err := connect(s.config)
	if err != nil {
		return err
	}
	defer bucket.close()
	if err := s.create(ctx, bucket, keys.bundle, data); err != nil {
		return err
	}
	return s.create(ctx, bucket, keys.summary, append(summary, '\n'))
}

func (s *shipper) unpack(packed store.Packed, origin string) (data []byte, keys objects, summary []byte, err error) {
	if data, err = packed.Bytes(); err != nil {
		return nil, keys, nil, err
	}
	b, err := evidence.Parse(data)
	if err != nil {
		return nil, keys, nil, err
	}
	host := cmp.Or(b.Subject.Host, s.Host)
	keys = keysOf(b, s.config.prefix(), host)
	summary, err = json.Marshal(newRow(b, host, origin, keys.bundle))
	return data, keys, summary, err
}

// create overwrites only where the server can do nothing else. The bytes under a key are always the same.
func (s *shipper) create(ctx context.Context, b *bucket, key string, data []byte) error {
	err := b.put(ctx, key, data, !s.overwrites)
	if s.overwrites || !errors.Is(err, errNotImplemented) {
		return err
	}
	err = b.put(ctx, key, data, false)
	if err == nil {
		s.overwrites = true
		s.Log.Info("the server does not implement If-None-Match, so objects are put without it")
	}
	return err
}

// settle accounts for one try, and returns its error if there must be another.
func (s *shipper) settle(p *pending, err error) error {
	if errors.Is(err, errUnreadable) {
		s.readFaults++
	}
	switch {
	case err == nil:
		s.Metrics.shipped.Inc()
		s.Log.Debug("shipped", "id", p.ID)
		if !s.warnedAt.IsZero() {
			s.warnedAt = time.Time{}
			s.Log.Info("shipping works again")
		}
	case errors.Is(err, store.ErrDamaged), s.readFaults == readTries:
		s.drop(dropUnreadable, 1, "id", p.ID, "error", loggable(err))
	case errors.Is(err, store.ErrNotFound):
		s.drop(dropRetention, 1, "id", p.ID)
	case errors.Is(err, errTooLarge):
		s.drop(dropTooLarge, 1, "id", p.ID)
	default:
		return err
	}
	return nil
}

func (s *shipper) drop(reason dropReason, count uint64, details ...any) {
	s.Log.Error("bundles will never be shipped", append([]any{"reason", string(reason), "count", count}, details...)...)
	s.Metrics.drop(reason, count)
}

func (s *shipper) failed(err error) {
	s.warn(err)
	s.Metrics.setFailure(errors.New(loggable(err)))
}

// warn counts a failure. It logs an outage when it starts, and then every few minutes.
func (s *shipper) warn(err error) {
	if time.Since(s.warnedAt) > 5*time.Minute {
		s.warnedAt = time.Now()
		s.Log.Warn("shipping fails, and will be tried again", "destination", s.config.destination(), "error", loggable(err))
	}
	s.Metrics.failures.Inc()
}

// loggable bounds an error, which may quote a whole page from a proxy.
func loggable(err error) string { return text.Clip(text.Printable(err.Error()), 500) }
