package kinds

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// index keeps the cost of a join apart from the size of the host: ten thousand waits must not each
// walk every descriptor and lock. Each part is built when it is first used.
type index struct {
	locks    map[uint64][]observe.Lock
	own      map[int]map[uint64][]observe.Descriptor
	threads  map[int]map[int]*observe.Thread
	sockets  map[int][]observe.Socket
	programs map[int]program
	tasks    map[*observe.Runtime]tasks
	meanings map[*evidence.Stack]*knownFrame

	locked      map[string][]observe.Descriptor
	askedKernel map[stackOf]bool
}

func newIndex() *index {
	return &index{
		askedKernel: map[stackOf]bool{},
		own:         map[int]map[uint64][]observe.Descriptor{}, threads: map[int]map[int]*observe.Thread{},
		tasks:   map[*observe.Runtime]tasks{},
		sockets: map[int][]observe.Socket{}, programs: map[int]program{}, meanings: map[*evidence.Stack]*knownFrame{},
	}
}

// locksOn returns the distinct rows of /proc/locks for an inode number, or with 0 those of all waiters.
func (s *Survey) locksOn(inode uint64) []observe.Lock {
	if s.index.locks != nil {
		return s.index.locks[inode]
	}
	s.index.locks = map[uint64][]observe.Lock{}
	seen := map[observe.Lock]bool{}
	var held observe.Lock
	for _, row := range s.World.Locks {
		if !row.Waiting {
			held = row
		} else if row.Inode == 0 && row.Group == held.Group { // one who breaks a lease is listed under it, without a file
			row.Device, row.Inode, row.Write = held.Device, held.Inode, true
		}
		if row.Group = 0; seen[row] || row.Inode == 0 {
			continue
		}
		seen[row], s.index.locks[row.Inode] = true, append(s.index.locks[row.Inode], row)
		if row.Waiting {
			s.index.locks[0] = append(s.index.locks[0], row)
		}
	}
	return s.index.locks[inode]
}

// has reports whether the thread's own process has a matching descriptor of an inode.
func (v view) has(inode uint64, match func(observe.Descriptor) bool) bool {
	if v.index.own[v.p.PID] == nil {
		byInode := map[uint64][]observe.Descriptor{}
		for _, d := range v.p.Descriptors {
			byInode[d.Inode] = append(byInode[d.Inode], d)
		}
		v.index.own[v.p.PID] = byInode
	}
	return slices.ContainsFunc(v.index.own[v.p.PID][inode], match)
}

// threadByNSTID returns the live thread that has an ID in the process's own PID namespace, or nil.
func (v view) threadByNSTID(id int) *observe.Thread {
	t := v.p.Thread(id)
	if len(v.p.NSPIDs) > 1 {
		if v.index.threads[v.p.PID] == nil {
			byID := make(map[int]*observe.Thread, len(v.p.Threads))
			for i := range v.p.Threads {
				byID[v.p.Threads[i].NSTID] = &v.p.Threads[i]
			}
			v.index.threads[v.p.PID] = byID
		}
		t = v.index.threads[v.p.PID][id]
	}
	if id <= 0 || t == nil || t.Dead() {
		return nil
	}
	return t
}
