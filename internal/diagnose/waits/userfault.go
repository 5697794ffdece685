package waits

import (
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// UserFault is a page that the handler of a userfaultfd is to provide.
type UserFault struct{}

// ID implements Resource.
func (UserFault) ID() ID { return ID{Kind: evidence.KindUserFault} }

// DoubtUserFault is for a host on which several userfaultfds have faults.
const DoubtUserFault Doubt = "userfault"

// The kernel does not say whose memory a userfaultfd is for, only that it has faults. Its maker may have closed it.
func userFault(v view) []*Wait {
	if !v.in("handle_userfault") {
		return nil
	}
	own, seen := map[uint64]bool{}, map[uint64]bool{}
	for _, d := range v.p.Descriptors {
		if d.Faults > 0 {
			own[d.Inode] = true
		}
	}
	w := v.wait(Share, UserFault{}).cite(observe.FDs).fromFrames()
	v.search(w, observe.UserFaults, func(d observe.Descriptor) bool {
		fits := d.Faults > 0 && (len(own) == 0 || own[d.Inode])
		if fits {
			seen[d.Inode] = true
		}
		return fits
	})
	switch w.dropWaker(v.p.PID); {
	case len(w.Wakers.Actors) == 0:
		w.Wakers.Siblings, w.Wakers.Unknown = true, len(own) == 0
	case len(seen) > 1 && len(own) == 0:
		w.guess(DoubtUserFault)
	}
	return w.one()
}
