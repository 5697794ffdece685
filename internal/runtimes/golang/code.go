package golang

import (
	"cmp"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/internal/native/symbols"
	"github.com/procwitness/procwitness/internal/observe"
)

const (
	maxDepth  = 256
	maxSites  = 1 << 16
	maxTraces = 1 << 14
)

// functions is the function table of a binary.
type functions interface {
	GoFunc(addr uint64) (*symbols.GoFunc, error)
	GoSource(addr, funcData uint64) ([]symbols.GoFrame, error)
}

// code unwinds stacks, and keeps what they share.
type code struct {
	table          functions
	bias, funcData uint64
	arm64          bool
	sites          map[uint64]*site
	traces         map[string]*trace
	key            []byte
	path           []*site
}

// site is an address inside an instruction. It has no function if it is not in Go's code.
type site struct {
	*symbols.GoFunc
	addr   uint64
	source []symbols.GoFrame
}

// trace is a stack. Equal ones share a pointer.
type trace struct {
	frames []observe.SourceFrame
	// What knownFrames say of it.
	waitsIn   knownFrame
	inRequest bool
	own       bool // it has a frame of the program's
}

func newCode(table functions, bias, funcData uint64, arm64 bool) *code {
	return &code{
		table: table, bias: bias, funcData: funcData - bias, arm64: arm64, sites: map[uint64]*site{}, traces: map[string]*trace{},
	}
}

func (c *code) site(addr uint64) *site {
	s := c.sites[addr]
	if s == nil {
		if s = (&site{addr: addr - c.bias}); len(c.sites) < maxSites {
			s.GoFunc, _ = c.table.GoFunc(s.addr) // a damaged entry ends the stack
			c.sites[addr] = s
		}
	}
	return s
}

// unwind returns the stack that a copy holds from its stack pointer up. interrupted says that pc is not a return
// address, and link is then the register of that name.
func (c *code) unwind(pc uint64, stack []byte, interrupted bool, link uint64) *trace {
	c.key, c.path = c.key[:0], c.path[:0]
	for sp := int64(0); len(c.path) < maxDepth; {
		if !interrupted {
			pc--
		}
		s := c.site(pc)
		if s.GoFunc == nil {
			break
		}
		c.key, c.path = le.AppendUint64(c.key, pc), append(c.path, s)
		returnAt, next := sp+s.FrameSize, sp+s.FrameSize+8
		if c.arm64 {
			returnAt, next = sp, sp+s.FrameSize
		}
		if s.Outermost || s.SwitchesStack && len(c.path) > 1 || s.FrameSize < 0 || returnAt+8 > int64(len(stack)) {
			break
		}
		if pc, sp = le.Uint64(stack[returnAt:]), next; c.arm64 && s.FrameSize == 0 {
			pc, link = link, 0
		}
		// A signal handler made these look as if they had been called.
		interrupted = s.Name == "runtime.asyncPreempt" || s.Name == "runtime.sigpanic"
		if interrupted && c.arm64 && sp+8 <= int64(len(stack)) {
			link, sp = le.Uint64(stack[sp:]), sp+16
		}
	}
	found := c.traces[string(c.key)]
	if found == nil && len(c.traces) < maxTraces {
		found = c.describe(c.path)
		c.traces[string(c.key)] = found
	}
	return found
}

func (c *code) describe(path []*site) *trace {
	t := &trace{}
	for _, s := range path {
		if s.source == nil {
			s.source, _ = c.table.GoSource(s.addr, c.funcData) // a damaged entry costs its frame
		}
		for _, f := range s.source {
			if f.Wrapper || f.Function == "runtime.goexit" || len(t.frames) == maxDepth {
				continue
			}
			frame := observe.SourceFrame{
				Function: withoutTypeArguments(f.Function), File: f.File, Line: f.Line, Inlined: f.Inlined, Library: isStandard(f.Function),
			}
			known := knownFrames[frame.Function]
			if t.own = t.own || !frame.Library; !t.own && known.what != "" {
				// A writer first takes the mutex with which a RWMutex begins, and then sleeps on the semaphore of that.
				known.semaphore = cmp.Or(t.waitsIn.semaphore, known.semaphore)
				t.waitsIn = known
			}
			t.frames, t.inRequest = append(t.frames, frame), t.inRequest || slices.Contains(requestFrames, frame.Function)
		}
	}
	return t
}

func (t *trace) ownFunction() string { return (&observe.Task{Frames: t.frames}).OwnFrame().Function }

// withoutTypeArguments shortens the name of a generic function as Go's own dumps do.
func withoutTypeArguments(name string) string {
	open, end := strings.IndexByte(name, '['), strings.LastIndexByte(name, ']')
	if open < 0 || end < open {
		return name
	}
	return name[:open] + "[...]" + name[end+1:]
}
