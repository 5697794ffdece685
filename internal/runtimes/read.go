package runtimes

import (
	"errors"
	"fmt"

	"github.com/procwitness/procwitness/internal/observe"
)

// ErrPanic is wrapped by the error of a reader that panicked.
var ErrPanic = errors.New("the reader failed on this memory")

// Attach returns the runtime of the first reader that finds its own in a process, and that reader's name.
func Attach(t *Target, readers []Reader) (name string, found Instance, err error) {
	defer contain(&err)
	for _, r := range readers {
		name = r.Name()
		if found, err = r.Attach(t); !errors.Is(err, ErrAbsent) {
			return name, found, err
		}
	}
	return "", nil, ErrAbsent
}

// ReadTwice returns what two reads agree on. forget empties the cache of the target's memory.
func ReadTwice(t *Target, in Instance, forget func()) (agreed observe.Runtime, err error) {
	defer contain(&err)
	forget()
	first, firstErr := in.Read(t)
	forget()
	second, err := in.Read(t)
	if firstErr != nil && err == nil { // it was caught in a change, which may be over
		forget()
		first = second
		second, err = in.Read(t)
	}
	return Agreed(first, second), err
}

// contain keeps the value of a panic out of the error, as it may quote the target's memory.
func contain(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%w (%T)", ErrPanic, cause)
	}
}
