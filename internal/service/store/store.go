// Package store keeps sealed bundles and the host key on a disk that may be full, frozen or dead.
//
// One goroutine does all the writing and a few do the reading. Callers wait for them with a
// deadline, so a stuck disk costs a fixed number of threads and never holds up a reply. The package
// imports evidence and keys.
package store

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"math"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
)

// Errors that callers tell apart with errors.Is.
var (
	ErrNotFound    = errors.New("no such bundle")
	ErrBadID       = errors.New("a bundle ID is 64 lower-case hex digits")
	ErrBadCursor   = errors.New(`a cursor is "now", or the "next" of an earlier listing`)
	ErrDamaged     = errors.New("the stored bundle is damaged")
	ErrUnavailable = errors.New("the store is unavailable")
)

const (
	defaultDeadline = 2 * time.Second
	inspectDeadline = 30 * time.Second
	maxReaders      = 4
	// While the disk is stuck, this much waits in memory to be written when it comes back.
	maxBacklogBytes = 16 << 20
	maxProbe        = 256 << 10
)

// Config describes a store. Only Dir is required.
type Config struct {
	Dir       string
	Spool     string // a directory on another filesystem, in which bundles outlast the daemon while Dir is stuck
	Retention Retention
	Ships     bool          // bundles are kept from age and count until Shipped lets them go
	Deadline  time.Duration // the longest that a caller waits for the disk
	Log       hclog.Logger
}

// Stats is the state of a store.
type Stats struct {
	Bundles int
	Bytes   int64  // on disk
	Backlog int    // bundles that wait to be written
	Removed uint64 // by retention, since Open
	Lost    uint64 // bundles that could not be written, since Open
	Err     error  // why writes are failing now

	Missing      uint64 // stored bundles that were found deleted or damaged, since Open
	MissingAt    time.Time
	KeyErr       error // what is wrong with the key's files now
	KeyChangedAt time.Time
}

// Store is a directory of bundles. It is safe for concurrent use.
type Store struct {
	dir, spool string
	deadline   time.Duration
	log        hclog.Logger
	opened     time.Time
	tried      chan struct{} // closed after the first attempt to load
	writes     chan *queued
	unreadable chan string // IDs, from the readers to the writer
	mark       string
	readers    chan struct{}
	stop       context.CancelFunc
	stopped    chan struct{}

	// Only the writer uses these.
	folder     *os.File // of the bundles; holds the store's lock
	saved      state    // as the state file has it
	clock      clock
	free       int64     // as in the state
	peakBytes  int64     // the most held since bundles last went for another reason than a full disk
	cramped    bool      // the disk has been full
	refused    int64     // the size of the last bundle that could not be written
	damaged    []string  // IDs of files that are yet to be set aside
	surveyed   time.Time // the folder's time of change at the last survey
	thoroughAt time.Time
	drained    bool // the spool has nothing of an earlier daemon

	// Only the writer changes the keys and the index, so it reads them without mu.
	mu           sync.Mutex
	retention    Retention
	key          ed25519.PrivateKey
	publicKeys   []ed25519.PublicKey
	shipped      uint64    // the sequence number up to which nothing waits to be shipped
	id           string    // empty until loaded
	last         uint64    // the highest sequence number given out
	records      []*record // by sequence number
	byID         map[string]*record
	grown        chan struct{} // closed and replaced whenever records grows
	busySince    time.Time     // when the writer began its current step; zero while it is idle
	backlog      []*queued
	backlogBytes int64
	leftOver     int           // bundles of an earlier daemon in the spool
	spilling     chan struct{} // closed when the spill that is under way ends
	spillBegan   time.Time
	stats        Stats
}

// Open returns at once. The directory is made and read in the background, again and again until
// that works.
func Open(c Config) *Store {
	ctx, stop := context.WithCancel(context.Background())
	s := &Store{
		dir: c.Dir, spool: c.Spool, drained: c.Spool == "", deadline: c.Deadline, log: c.Log, retention: c.Retention, opened: time.Now(),
		tried: make(chan struct{}), writes: make(chan *queued, maxBacklogBytes/blockSize),
		readers: make(chan struct{}, maxReaders), unreadable: make(chan string, maxReaders),
		mark: randomHex(markLength), byID: map[string]*record{},
		stop: stop, stopped: make(chan struct{}), grown: make(chan struct{}),
	}
	if !c.Ships {
		s.shipped = math.MaxUint64
	}
	if s.deadline == 0 {
		s.deadline = defaultDeadline
	}
	if s.log == nil {
		s.log = hclog.NewNullLogger()
	}
	go s.runWriter(ctx)
	return s
}

// Close writes the backlog and releases the directory. It gives up on a stuck disk, and leaves the backlog in the spool.
func (s *Store) Close() error {
	s.stop()
	select {
	case <-s.stopped:
		if s.Stats().Backlog == 0 {
			return nil
		}
	case <-time.After(s.deadline):
	}
	s.spill()
	return cmp.Or(s.Stats().Err, s.stalled())
}

// Stats never waits for the disk.
func (s *Store) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := s.stats
	stats.Bundles, stats.Backlog = len(s.records), len(s.backlog)+s.leftOver
	if s.isStalled() {
		stats.Err = s.stalled()
	}
	return stats
}

// awaitLoad covers the moment after Open. Once the deadline has passed it costs nothing.
func (s *Store) awaitLoad() {
	select {
	case <-s.tried:
	case <-time.After(time.Until(s.opened.Add(s.deadline))):
	}
}

// unloaded says why there is no index, if there is none. It needs mu.
func (s *Store) unloaded() error {
	switch {
	case s.id != "":
		return nil
	case s.stats.Err != nil:
		return s.stats.Err
	default:
		return fmt.Errorf("%w: %s has not been read yet", ErrUnavailable, s.dir)
	}
}

// lockedOut returns the error if another daemon still has the directory, as one does that stopped while the disk was
// frozen. It needs mu.
func (s *Store) lockedOut() error {
	if s.id == "" && errors.Is(s.stats.Err, syscall.EWOULDBLOCK) {
		return s.stats.Err
	}
	return nil
}

// isStalled needs mu.
func (s *Store) isStalled() bool {
	return !s.busySince.IsZero() && time.Since(s.busySince) > s.deadline
}

func (s *Store) stalled() error {
	return fmt.Errorf("%w: the disk of %s did not answer within %v", ErrUnavailable, s.dir, s.deadline)
}
