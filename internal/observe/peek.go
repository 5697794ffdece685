package observe

import (
	"fmt"
	"time"
)

// Shape is the type of a value that a system call was given the address of.
type Shape uint8

// The shapes, and the field of Peeked that each fills.
const (
	ShapePath        Shape = iota + 1 // Text
	ShapeUnixAddress                  // Text
	ShapePollSet                      // Watches
	ShapeFDSet                        // Watches, without events
	ShapeFutexOwner                   // Owner: the thread in a futex word
	ShapeMutex                        // Owner: that of the C library's mutex, if this is one
	ShapeFlock                        // Lock
	ShapeTimespec                     // Time
	ShapeTimeval                      // Time
	ShapeRWLock                       // Owner: the writer of a glibc rwlock, or 0 if readers hold it
	ShapeMuslMutex                    // Owner: that of a mutex of musl, or 0 if its type records none
	ShapeJoin                         // Owner: the thread that pthread_join waits for, if the futex is in a thread descriptor
	ShapeSemOps                       // SemOp
)

// Peek names a value in the memory of a process. Count is the length of one that is a list.
type Peek struct {
	Shape Shape
	Addr  uint64
	Count int
}

// Peeked is the value, parsed. Raw memory never leaves the helper that read it.
type Peeked struct {
	Known   bool
	Text    string
	Watches []Watch
	Owner   int
	Lock    Lock
	Time    time.Duration
	SemOp   SemOp
}

// MarshalText lets a Peek be a key in a recording.
func (p Peek) MarshalText() ([]byte, error) {
	return fmt.Appendf(nil, "%d %#x %d", p.Shape, p.Addr, p.Count), nil
}

// UnmarshalText undoes MarshalText.
func (p *Peek) UnmarshalText(text []byte) error {
	_, err := fmt.Sscan(string(text), &p.Shape, &p.Addr, &p.Count)
	return err
}

// CallPath returns the path argument of a thread's call, if a wait had it read.
func (p *Process) CallPath(t *Thread) string {
	addr, _ := t.Call.PathAddr()
	return p.Peeks[Peek{Shape: ShapePath, Addr: addr}].Text
}
