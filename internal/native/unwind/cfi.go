package unwind

import (
	"bytes"

	"github.com/procwitness/procwitness/internal/native/elffile"
)

const (
	// pcColumn follows the registers, for frames that save the program counter apart from them.
	pcColumn   = numRegs
	numColumns = numRegs + 1

	maxRemembered = 32
	maxExpression = 256
)

var errProgram = elffile.Corrupt("bad call frame instruction")

// how is a way to recover a value of the caller.
type how uint8

const (
	unchanged    how = iota
	undefined        // lost; for the return address, there is no caller
	savedAt          // in memory at CFA+offset
	equals           // CFA+offset itself
	inRegister       // register+offset
	savedAtExpr      // in memory at the result of expr
	equalsResult     // the result of expr
)

type rule struct {
	how      how
	column   uint8
	register uint8
	offset   int64
	expr     []byte
}

// plan says how to get from one instruction's registers to those of its caller.
type plan struct {
	cfa     rule // the canonical frame address: the stack pointer before the call
	ret     rule
	columns []rule // the registers that are not unchanged
	// interrupted is set if the caller made no call, but was stopped by a signal or the like.
	interrupted bool
	// switches is set if the caller may be on another stack.
	switches bool
	guess    bool
}

// row is one line of the table that call frame instructions describe.
type row struct {
	cfa     rule
	columns [numColumns]rule
}

// machine runs call frame instructions (DWARF 5, section 6.4.2).
type machine struct {
	*cie
	row
	initial    row
	remembered []row
	location   uint64
}

// planAt returns the plan for the virtual address pc.
func (f *fde) planAt(pc uint64) (*plan, error) {
	m := machine{cie: f.cie, location: f.start}
	if !m.run(f.cie.program, pc) {
		return nil, errProgram
	}
	m.initial = m.row
	if !m.run(f.program, pc) || m.cfa.how == unchanged {
		return nil, errProgram
	}
	p := &plan{cfa: m.cfa, ret: m.columns[f.returnColumn], interrupted: f.signal, switches: f.signal}
	if p.ret.how == unchanged {
		p.ret = rule{how: inRegister, register: uint8(f.returnColumn)}
	}
	for n, r := range m.columns[:numRegs] {
		if r.how != unchanged && uint64(n) != f.returnColumn {
			r.column = uint8(n)
			p.columns = append(p.columns, r)
		}
	}
	return p, nil
}

// set ignores the columns of vector and other registers, which no frame address depends on.
func (m *machine) set(column uint64, r rule) {
	if column < numColumns {
		m.columns[column] = r
	}
}

func (m *machine) restore(column uint64) {
	if column < numColumns {
		m.columns[column] = m.initial.columns[column]
	}
}

// register maps every number that Regs cannot hold to one that is never known.
func register(n uint64) uint8 { return uint8(min(n, numRegs)) }

// expression returns a copy, so that a cached plan does not keep the whole entry alive.
func expression(c *cursor) []byte {
	expr := c.block()
	if len(expr) > maxExpression {
		c.Fail()
		return nil
	}
	return bytes.Clone(expr)
}

// run executes instructions until they move past pc, and reports whether they were sound.
func (m *machine) run(c cursor, pc uint64) bool {
	for len(c.Data) > 0 && m.location <= pc {
		op := c.byte()
		switch operand := uint64(op & 0x3f); op >> 6 {
		case 1: // advance_loc
			m.location += operand * m.codeAlign
		case 2: // offset
			m.set(operand, rule{how: savedAt, offset: int64(c.ULEB()) * m.dataAlign})
		case 3: // restore
			m.restore(operand)
		default:
			m.extended(op, &c)
		}
	}
	return !c.Failed
}

func (m *machine) extended(op byte, c *cursor) {
	switch op {
	case 0x00: // nop
	case 0x01: // set_loc
		m.location = c.pointer(m.encoding)
	case 0x02, 0x03, 0x04: // advance_loc1, 2 and 4
		m.location += c.Fixed(1<<(op-2)) * m.codeAlign
	case 0x05: // offset_extended
		m.set(c.ULEB(), rule{how: savedAt, offset: int64(c.ULEB()) * m.dataAlign})
	case 0x06: // restore_extended
		m.restore(c.ULEB())
	case 0x07: // undefined
		m.set(c.ULEB(), rule{how: undefined})
	case 0x08: // same_value
		m.set(c.ULEB(), rule{})
	case 0x09: // register
		m.set(c.ULEB(), rule{how: inRegister, register: register(c.ULEB())})
	case 0x0a: // remember_state
		if m.remembered = append(m.remembered, m.row); len(m.remembered) > maxRemembered {
			c.Fail()
		}
	case 0x0b: // restore_state
		last := len(m.remembered) - 1
		if last < 0 {
			c.Fail()
			return
		}
		m.row, m.remembered = m.remembered[last], m.remembered[:last]
	case 0x0c: // def_cfa
		m.cfa = rule{how: inRegister, register: register(c.ULEB()), offset: int64(c.ULEB())}
	case 0x0d: // def_cfa_register
		m.cfa.how, m.cfa.register = inRegister, register(c.ULEB())
	case 0x0e: // def_cfa_offset
		m.cfa.offset = int64(c.ULEB())
	case 0x0f: // def_cfa_expression
		m.cfa.how, m.cfa.expr = equalsResult, expression(c)
	case 0x10: // expression
		m.set(c.ULEB(), rule{how: savedAtExpr, expr: expression(c)})
	case 0x11: // offset_extended_sf
		m.set(c.ULEB(), rule{how: savedAt, offset: c.SLEB() * m.dataAlign})
	case 0x12: // def_cfa_sf
		m.cfa = rule{how: inRegister, register: register(c.ULEB()), offset: c.SLEB() * m.dataAlign}
	case 0x13: // def_cfa_offset_sf
		m.cfa.offset = c.SLEB() * m.dataAlign
	case 0x14: // val_offset
		m.set(c.ULEB(), rule{how: equals, offset: int64(c.ULEB()) * m.dataAlign})
	case 0x15: // val_offset_sf
		m.set(c.ULEB(), rule{how: equals, offset: c.SLEB() * m.dataAlign})
	case 0x16: // val_expression
		m.set(c.ULEB(), rule{how: equalsResult, expr: expression(c)})
	case 0x2c, 0x2d: // AARCH64_negate_ra_state(_with_pc): every return address is stripped anyway
	case 0x2e: // GNU_args_size
		c.ULEB()
	case 0x2f: // GNU_negative_offset_extended
		m.set(c.ULEB(), rule{how: savedAt, offset: -int64(c.ULEB()) * m.dataAlign})
	default:
		c.Fail()
	}
}
