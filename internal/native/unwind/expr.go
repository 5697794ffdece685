package unwind

import "github.com/procwitness/procwitness/evidence"

const (
	maxExprSteps = 512
	maxExprStack = 32
)

// operands is the stack of a DWARF expression. Like a cursor, it remembers a misuse.
type operands struct {
	values [maxExprStack]uint64
	depth  int
	bad    bool
}

func (s *operands) push(v uint64) {
	if s.depth == len(s.values) {
		s.bad = true
		return
	}
	s.values[s.depth] = v
	s.depth++
}

func (s *operands) pick(n int) uint64 {
	if n >= s.depth {
		s.bad = true
		return 0
	}
	return s.values[s.depth-1-n]
}

func (s *operands) pop() uint64 {
	v := s.pick(0)
	s.depth = max(s.depth-1, 0)
	return v
}

// evaluate runs a DWARF expression (DWARF 5, section 2.5) on a stack that starts with initial.
func (w *walker) evaluate(expr []byte, initial ...uint64) (uint64, evidence.StackEnd) {
	var s operands
	for _, v := range initial {
		s.push(v)
	}
	c := newCursor(expr, 0)
	for steps := 0; len(c.Data) > 0 && !s.bad; steps++ {
		if steps == maxExprSteps {
			return 0, evidence.EndCorruptUnwindInfo
		}
		switch op := c.byte(); {
		case op >= 0x70 && op <= 0x8f, op == 0x92: // breg0 to breg31, bregx
			n := op - 0x70
			if op == 0x92 {
				n = register(c.ULEB())
			}
			v, end := w.register(n)
			if end != goOn {
				return 0, end
			}
			s.push(v + uint64(c.SLEB()))
		case op == 0x06, op == 0x94: // deref, deref_size
			size := byte(8)
			if op == 0x94 {
				size = c.byte()
			}
			addr := s.pop()
			if s.bad || size == 0 || size > 8 {
				return 0, evidence.EndCorruptUnwindInfo
			}
			v, end := w.load(addr, uint64(size))
			if end != goOn {
				return 0, end
			}
			s.push(v)
		case op == 0x28, op == 0x2f: // bra, skip
			distance := c.signed(2)
			if op == 0x28 && s.pop() == 0 {
				continue
			}
			to := int64(len(expr)-len(c.Data)) + distance
			if c.Failed || to < 0 || to > int64(len(expr)) {
				return 0, evidence.EndCorruptUnwindInfo
			}
			c.Data = expr[to:]
		default:
			s.compute(op, &c)
		}
	}
	if v := s.pop(); !s.bad && !c.Failed {
		return v, goOn
	}
	return 0, evidence.EndCorruptUnwindInfo
}

// compute does the operations that need nothing of the thread.
func (s *operands) compute(op byte, c *cursor) {
	switch op {
	case 0x08, 0x0a, 0x0c, 0x0e: // const1u to const8u
		s.push(c.Fixed(1 << ((op - 0x08) / 2)))
	case 0x09, 0x0b, 0x0d, 0x0f: // const1s to const8s
		s.push(uint64(c.signed(1 << ((op - 0x09) / 2))))
	case 0x10: // constu
		s.push(c.ULEB())
	case 0x11: // consts
		s.push(uint64(c.SLEB()))
	case 0x12: // dup
		s.push(s.pick(0))
	case 0x13: // drop
		s.pop()
	case 0x14: // over
		s.push(s.pick(1))
	case 0x15: // pick
		s.push(s.pick(int(c.byte())))
	case 0x16: // swap
		top, second := s.pop(), s.pop()
		s.push(top)
		s.push(second)
	case 0x17: // rot
		top, second, third := s.pop(), s.pop(), s.pop()
		s.push(top)
		s.push(third)
		s.push(second)
	case 0x19: // abs
		v := int64(s.pop())
		s.push(uint64(max(v, -v)))
	case 0x1f: // neg
		s.push(-s.pop())
	case 0x20: // not
		s.push(^s.pop())
	case 0x23: // plus_uconst
		s.push(s.pop() + c.ULEB())
	case 0x96: // nop
	default:
		if op >= 0x30 && op <= 0x4f { // lit0 to lit31
			s.push(uint64(op - 0x30))
			return
		}
		b, a := s.pop(), s.pop()
		v, ok := binaryOp(op, a, b)
		s.push(v)
		s.bad = s.bad || !ok
	}
}

func binaryOp(op byte, a, b uint64) (uint64, bool) {
	var holds bool
	switch op {
	case 0x1a:
		return a & b, true
	case 0x1b:
		if b == 0 {
			return 0, false
		}
		return uint64(int64(a) / int64(b)), true
	case 0x1c:
		return a - b, true
	case 0x1d:
		return a % max(b, 1), b != 0
	case 0x1e:
		return a * b, true
	case 0x21:
		return a | b, true
	case 0x22:
		return a + b, true
	case 0x24:
		return a << b, true
	case 0x25:
		return a >> b, true
	case 0x26:
		return uint64(int64(a) >> b), true
	case 0x27:
		return a ^ b, true
	case 0x29:
		holds = a == b
	case 0x2a:
		holds = int64(a) >= int64(b)
	case 0x2b:
		holds = int64(a) > int64(b)
	case 0x2c:
		holds = int64(a) <= int64(b)
	case 0x2d:
		holds = int64(a) < int64(b)
	case 0x2e:
		holds = a != b
	default:
		return 0, false
	}
	if holds {
		return 1, true
	}
	return 0, true
}
