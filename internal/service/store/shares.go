package store

import (
	"cmp"
	"slices"
)

// shares divides bundles by their source. The source with the largest share gives up its oldest bundle,
// so a noisy one pushes out its own.
type shares struct {
	shipped uint64 // bundles with a higher number are still to be shipped
	list    []*share
	count   int
	bytes   int64
}

type share struct {
	source  string
	records []*record // oldest first, and never none
	bytes   int64
}

// add takes records oldest first.
func (s *shares) add(r *record) {
	source := r.Entry.source()
	i := slices.IndexFunc(s.list, func(h *share) bool { return h.source == source })
	if i < 0 {
		i, s.list = len(s.list), append(s.list, &share{source: source})
	}
	s.list[i].records = append(s.list[i].records, r)
	s.list[i].bytes += r.size()
	s.count++
	s.bytes += r.size()
}

// takeForCount returns nil if the bundle whose turn it is has not been shipped.
func (s *shares) takeForCount() *record {
	largest := slices.MaxFunc(s.list, func(a, b *share) int {
		return cmp.Or(cmp.Compare(len(a.records), len(b.records)), older(a, b))
	})
	if largest.records[0].Seq > s.shipped {
		return nil
	}
	return s.take(largest)
}

// takeForSize takes what is safe in the bucket before what is not, and the bundle numbered newest last of all.
func (s *shares) takeForSize(newest uint64) *record {
	rank := func(h *share) int {
		switch seq := h.records[0].Seq; {
		case seq == newest:
			return 0
		case seq > s.shipped:
			return 1
		}
		return 2
	}
	return s.take(slices.MaxFunc(s.list, func(a, b *share) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.bytes, b.bytes), older(a, b))
	}))
}

func older(a, b *share) int { return cmp.Compare(b.records[0].Seq, a.records[0].Seq) }

func (s *shares) take(from *share) *record {
	r := from.records[0]
	from.records, from.bytes = from.records[1:], from.bytes-r.size()
	s.list = slices.DeleteFunc(s.list, func(h *share) bool { return len(h.records) == 0 })
	s.count--
	s.bytes -= r.size()
	return r
}
