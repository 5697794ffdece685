package observe

import (
	"slices"
	"syscall"
)

// tryKey is what makes two calls the same try.
type tryKey struct {
	tid, fd, status            int
	child, call, path, address string
	err                        syscall.Errno
	lock                       Lock
}

func (t *Try) key() tryKey {
	key := tryKey{tid: t.TID, fd: t.FD, status: t.Status, child: t.Child, call: t.Call, path: t.Path, address: t.Address, err: t.Err}
	switch {
	case t.Lock != nil: // each try may open the file anew, and by another name
		key.lock, key.fd, key.path = *t.Lock, 0, ""
	case t.Address != "":
		key.fd = 0
	}
	return key
}

// Add adds a later watch. It leaves earlier copies of w as they are.
func (w *Watched) Add(later Watched) {
	if w.Times == 0 {
		w.Began = later.Began
	}
	w.For, w.Times, w.Lost = w.For+later.For, w.Times+later.Times, w.Lost+later.Lost
	w.Woke = slices.Compact(slices.Sorted(slices.Values(slices.Concat(w.Woke, later.Woke))))
	w.Tries = slices.Clone(w.Tries)
	index := make(map[tryKey]int, len(w.Tries))
	for i := range w.Tries {
		index[w.Tries[i].key()] = i
	}
	for _, try := range later.Tries {
		try.First, try.Last = try.First+later.Began-w.Began, try.Last+later.Began-w.Began
		at, known := index[try.key()]
		if !known {
			index[try.key()], w.Tries = len(w.Tries), append(w.Tries, try)
			continue
		}
		sum := &w.Tries[at]
		sum.Count, sum.Returned, sum.Last = sum.Count+try.Count, sum.Returned+try.Returned, max(sum.Last, try.Last)
		sum.File = try.File // the name may have passed to another file
		if len(try.Path) > len(sum.Path) {
			sum.Path = try.Path
		}
	}
}
