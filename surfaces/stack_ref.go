package surfaces

import (
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/weigh"
)

// ReasonSizeLimit is the reason of what was cut to fit the budget of a collection.
const ReasonSizeLimit = "size_limit"

// maxStacksBytes is the budget of a reader for distinct stacks, as they weigh in a bundle.
const maxStacksBytes = 16 << 20

// StackBytes is the weight of the distinct stacks that have been read.
func (r *Reader) StackBytes() int { return r.stackBytes }

// newStackDepth is how many frames a stack that has not been seen yet may have, or 0 for all. The first half
// of the budget goes to whoever comes first, and the second in equal parts to the threads of the process.
func newStackDepth(spent, threads int) int {
	const frameBytes, fewFrames, lastResort = 160, 8, 3
	switch {
	case spent < maxStacksBytes/2:
		return 0
	case spent < maxStacksBytes:
		return max(fewFrames, maxStacksBytes/2/frameBytes/max(threads, 1))
	}
	return lastResort
}

// StackKey is equal for equal stacks.
func StackKey(stack *evidence.Stack) string {
	var key strings.Builder
	key.WriteString(string(stack.End))
	for _, f := range stack.Frames {
		for _, part := range []string{f.Function, f.Module, f.Offset, f.Address, strconv.FormatBool(f.Guessed)} {
			key.WriteByte(0)
			key.WriteString(part)
		}
	}
	return key.String()
}

// intern returns the one pointer that stands for a stack in this collection.
func (r *Reader) intern(stack *evidence.Stack) *evidence.Stack {
	key := StackKey(stack)
	if known, ok := r.stacks[key]; ok {
		return known
	}
	r.stacks[key] = stack
	r.stackBytes += weigh.Stack(stack)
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
