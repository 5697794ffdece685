package waits

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// SysV is a System V semaphore or message queue.
type SysV struct {
	observe.IPCObject
	Op observe.SemOp
	// UserGone says that its last user has exited.
	UserGone bool
}

// ID implements Resource.
func (s SysV) ID() ID { return ID{Kind: evidence.KindIPC, Number: uint64(s.Ref)} }

// MessageQueue is a POSIX message queue.
type MessageQueue struct{ Name string }

// ID implements Resource.
func (q MessageQueue) ID() ID { return ID{Kind: evidence.KindIPC, Name: q.Name} }

func (v view) ipcObject(ref observe.IPCRef) observe.IPCObject {
	object, tried := v.p.IPC[ref]
	if !tried && !v.blind {
		v.Needs.ReadID(observe.IPC, v.p.PID, uint64(ref))
	}
	object.Ref = ref
	return object
}

// onSysV starts a wait that anyone with the permission can end. Its last user is the likeliest.
func (v view) onSysV(wants Want, s SysV) *Wait {
	w := v.wait(wants, s).cite(observe.IPC).infer(Inferred, "")
	if s.LastUser != v.p.PID {
		v.addPID(w, s.LastUser)
	}
	if s.UserGone = w.Wakers.Changed; s.UserGone {
		w.Resource, w.Wakers = s, Wakers{}
	}
	w.Stamp.Count = uint64(s.UsedAt)<<32 + uint64(s.LastUser)<<8 + s.Value
	return w
}

// A semaphore may be a lock, or count items of work. Whoever takes a lock asks the kernel to undo that if it dies.
func semaphore(v view) []*Wait {
	if !v.calls("semop", "semtimedop", "semtimedop_time64") {
		return nil
	}
	args := v.call.Args
	ops := v.peek(observe.ShapeSemOps, args[1], int(uint32(args[2])))
	s := SysV{Op: ops.SemOp}
	if s.Ref = observe.SemaphoreRef(uint32(args[0]), s.Op.Number); ops.Known {
		s.IPCObject = v.ipcObject(s.Ref)
	}
	w := v.onSysV(Data, s).timed(!v.calls("semop") && args[3] != 0).cite(observe.WaitMemory)
	switch taken := s.Op.Undo && s.UsedAt != 0; {
	case taken && s.LastUser == v.p.PID && len(v.p.Current) == 1: // it has taken it before, or has lost a race
		w.Wakers.Unknown = true
	case taken && len(w.Wakers.Actors)+w.Wakers.Missing > 0:
		w.Wants, w.Stamp.Owners = Share, []int{s.LastUser}
	case len(w.Wakers.Actors) > 0 && !v.waitsAlike(w.Wakers.Actors[0].PID):
		w.fromOutside().Wants = Answer
	default:
		w.fromOutside().Wakers.Actors = nil
	}
	return w.one()
}

// waitsAlike reports whether another process is in the same call, on the same object.
func (v view) waitsAlike(pid int) bool {
	p := v.Look.Process(pid)
	return p != nil && slices.ContainsFunc(p.Current(), func(t observe.Thread) bool {
		return t.Call.Name == v.call.Name && t.Call.Args[0] == v.call.Args[0]
	})
}

func messageQueue(v view) []*Wait {
	args := v.call.Args
	switch d, _ := v.file(); {
	case v.calls("mq_timedreceive"):
		return v.wait(Work, MessageQueue{d.Target}).cite(observe.FDs).fromOutside().timed(args[4] != 0).one()
	case v.calls("mq_timedsend"):
		w := v.wait(Room, MessageQueue{d.Target}).cite(observe.FDs).fromOutside().timed(args[4] != 0)
		v.search(w, d.Key(), func(other observe.Descriptor) bool { return other.Target == d.Target && other.Readable() })
		w.dropWaker(v.p.PID)
		return w.one()
	case v.calls("msgsnd"):
		return v.onSysV(Room, SysV{IPCObject: v.ipcObject(observe.QueueRef(uint32(args[0])))}).fromOutside().one()
	case !v.calls("msgrcv"):
		return nil
	}
	// A client's own request lies in the queue, or it takes only messages whose type is its PID.
	queue := SysV{IPCObject: v.ipcObject(observe.QueueRef(uint32(args[0])))}
	if own := v.p.threadKnownAs(int(args[3])); own != nil && args[3] > 1 || queue.LastSender == v.p.PID && queue.Value > 0 && queue.LastUser != v.p.PID {
		return v.onSysV(Answer, queue).fromOutside().one()
	}
	return v.wait(Work, queue).cite(observe.IPC).fromOutside().one()
}
