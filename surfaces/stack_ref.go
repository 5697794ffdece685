package surfaces

import (
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/evidence"
)

// intern returns the one pointer that stands for a stack in this collection.
func (r *Reader) intern(stack *evidence.Stack) *evidence.Stack {
	var key strings.Builder
	key.WriteString(string(stack.End))
	for _, f := range stack.Frames {
		for _, part := range []string{f.Function, f.Module, f.Offset, f.Address, strconv.FormatBool(f.Guessed)} {
			key.WriteByte(0)
			key.WriteString(part)
		}
	}
	if known, ok := r.stacks[key.String()]; ok {
		return known
	}
	r.stacks[key.String()] = stack
	return stack
}

// stackRef carries a stack from a helper: in full the first time, and by number after that.
type stackRef struct {
	Number int // from 1; 0 is no stack
	First  *evidence.Stack
}

// stackSender numbers the stacks of one job by a key that is equal for equal stacks.
type stackSender[Key comparable] map[Key]int

func (s stackSender[Key]) ref(key Key, build func() *evidence.Stack) stackRef {
	if number, ok := s[key]; ok {
		return stackRef{Number: number}
	}
	s[key] = len(s) + 1
	return stackRef{len(s), build()}
}

// stackReceiver returns the function that resolves the references of one job.
func (r *Reader) stackReceiver() func(stackRef) *evidence.Stack {
	seen := map[int]*evidence.Stack{}
	return func(ref stackRef) *evidence.Stack {
		if ref.First != nil {
			seen[ref.Number] = r.intern(ref.First)
		}
		return seen[ref.Number]
	}
}
