package collector

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/surfaces"
)

// batch reads the first processes of a queue for one analysis, a few at a time so that one that stalls holds up no other.
type batch struct {
	// It takes at most so many, or fewer if their evidence weighs maxBytes or if until has come.
	most, maxBytes int
	until          time.Time
	// pin returns no seed for one that cannot be collected.
	pin func(i int) (*seed, error)
	// wantsRest, if set, says whose memory and binaries are read.
	wantsRest func(i int) bool
	quick     bool // as in surfaces.Target

	seeds []*seed // one for each that was taken, or nil
	errs  []error
	leaks []evidence.LeakedHelper
}

// readBatch returns one of the sessions that it has used, for the analysis to go on with helpers that have started and
// have parsed the binaries. The caller closes it.
func (j *job) readBatch(b *batch) (kept *helper.Session) {
	var (
		mu     sync.Mutex
		weight int
	)
	seeds, errs, taken := make([]*seed, b.most), make([]error, b.most), 0
	next := func(last *seed) (i int, ok bool) {
		mu.Lock()
		defer mu.Unlock()
		if last != nil {
			weight += last.weight()
		}
		late := taken >= membersAtOnce && time.Now().After(b.until)
		if taken == b.most || batchIsFull(weight, b.maxBytes) || late || j.reading.Err() != nil {
			return 0, false
		}
		taken++
		return taken - 1, true
	}
	// A helper is started for each few processes, as that costs more than a process does.
	const perReader = 4
	readers := make([]*surfaces.Reader, min(readersAtOnce(), 1+(b.most-1)/perReader, cmp.Or(j.mostReaders, b.most)))
	for i := range readers {
		session, reader := j.newReader()
		if readers[i] = reader; i == 0 {
			kept = session
			defer func() {
				b.leaks = append(b.leaks, session.Leaks()...)
				session.Renew(j.options.SurfaceTimeout, j.deadline)
			}()
		} else {
			defer func() { b.leaks = append(b.leaks, session.Close()...) }()
		}
	}
	each := func(work func(*surfaces.Reader)) {
		var running sync.WaitGroup
		for _, reader := range readers {
			running.Go(func() { work(reader) })
		}
		running.Wait()
	}
	wantsRest := func(i int) bool { return seeds[i] != nil && (b.wantsRest == nil || b.wantsRest(i)) }
	each(func(reader *surfaces.Reader) {
		for i, ok := next(nil); ok; i, ok = next(seeds[i]) {
			if seeds[i], errs[i] = b.pin(i); seeds[i] != nil {
				seeds[i].readContext(j, reader)
				seeds[i].target.Quick = b.quick
			}
			if wantsRest(i) {
				reader.Maps(j.reading, seeds[i].target)
			}
		}
	})
	b.seeds, b.errs = seeds[:taken], errs[:taken]

	byOwner, seedOf := map[string][]*surfaces.Target{}, map[*surfaces.Target]*seed{}
	for i, s := range b.seeds {
		if wantsRest(i) {
			byOwner[s.target.Owner()], seedOf[s.target] = append(byOwner[s.target.Owner()], s.target), s
		}
	}
	var groups [][]*surfaces.Target
	for _, owner := range slices.Sorted(maps.Keys(byOwner)) {
		groups = slices.AppendSeq(groups, slices.Chunk(byOwner[owner], surfaces.MaxTogether))
	}
	var started atomic.Int32
	each(func(reader *surfaces.Reader) {
		for i := int(started.Add(1)); i <= len(groups); i = int(started.Add(1)) {
			reader.Together(j.reading, groups[i-1], func(t *surfaces.Target) { seedOf[t].readRest(j, reader) })
		}
	})
	return kept
}

// found returns the seeds that could be pinned.
func (b *batch) found() []*seed {
	return slices.DeleteFunc(slices.Clone(b.seeds), func(s *seed) bool { return s == nil })
}
