package bpf

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"strings"
	"unsafe"

	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

// Memory reads the kernel's own structs through a task iterator. It takes no lock and no reference, so whoever
// uses it must check what it returns. One goroutine at a time may use any, and its addresses must never leave
// the process.
type Memory struct {
	*Layouts
	program *os.File
	order   []byte // a page that the program reads its order from
	host    link
	pass    pass
	err     error
}

// What the program can be ordered to do.
const (
	orderTasks = iota // write the address of the task, and of the reader's
	orderCopy
	orderName

	copyChunk = 256 // a program's stack holds 512 bytes
	maxCopy   = 4096
)

// memoryProgram needs no relocation, and no helper newer than Linux 5.8. As C it would need a map to be told where
// its order is.
func memoryProgram(order uint64) asm.Instructions {
	const (
		kind, address, size, text = -24, -16, -8, -32
		chunk                     = text - copyChunk
		seq, from, left           = asm.R6, asm.R7, asm.R8
	)
	stack := func(r asm.Register, at int32) asm.Instructions {
		return asm.Instructions{asm.Mov.Reg(r, asm.RFP), asm.Add.Imm(r, at)}
	}
	var p asm.Instructions
	emit := func(code ...asm.Instruction) { p = append(p, code...) }
	label := func(name string) { emit(asm.Mov.Imm(asm.R0, 0).WithSymbol(name)) }

	emit(asm.LoadMem(from, asm.R1, 8, asm.DWord), asm.JEq.Imm(from, 0, "end"))
	emit(asm.LoadMem(seq, asm.R1, 0, asm.DWord), asm.LoadMem(seq, seq, 0, asm.DWord))
	emit(stack(asm.R1, kind)...)
	emit(asm.Mov.Imm(asm.R2, -kind), asm.LoadImm(asm.R3, int64(order), asm.DWord), asm.FnProbeReadUser.Call())
	emit(asm.LoadMem(asm.R0, asm.RFP, kind, asm.DWord), asm.JEq.Imm(asm.R0, orderCopy, "copy"), asm.JEq.Imm(asm.R0, orderName, "name"))

	emit(asm.FnGetCurrentTask.Call(), asm.StoreMem(asm.RFP, address, from, asm.DWord), asm.StoreMem(asm.RFP, size, asm.R0, asm.DWord))
	emit(stack(asm.R2, address)...)
	emit(asm.Mov.Reg(asm.R1, seq), asm.Mov.Imm(asm.R3, -address), asm.FnSeqWrite.Call(), asm.Ja.Label("end"))

	label("name")
	emit(asm.StoreImm(asm.RFP, text, int64(binary.LittleEndian.Uint32([]byte("%pB\x00"))), asm.Word))
	emit(stack(asm.R2, text)...)
	emit(stack(asm.R4, address)...)
	emit(asm.Mov.Reg(asm.R1, seq), asm.Mov.Imm(asm.R3, 4), asm.Mov.Imm(asm.R5, 8), asm.FnSeqPrintf.Call())
	emit(asm.Mov.Imm(asm.R0, 0), asm.Return())

	label("copy")
	for at := int16(chunk); at < text; at += 8 { // older verifiers do not see that the helper fills it
		emit(asm.StoreMem(asm.RFP, at, asm.R0, asm.DWord))
	}
	emit(asm.LoadMem(from, asm.RFP, address, asm.DWord), asm.LoadMem(left, asm.RFP, size, asm.DWord), asm.JGT.Imm(left, maxCopy, "end"))
	label("more")
	emit(asm.Mov.Reg(asm.R9, left), asm.JLE.Imm(asm.R9, copyChunk, "chunk"), asm.Mov.Imm(asm.R9, copyChunk))
	label("chunk")
	emit(stack(asm.R1, chunk)...)
	emit(asm.Mov.Reg(asm.R2, asm.R9), asm.Mov.Reg(asm.R3, from), asm.FnProbeReadKernel.Call())
	emit(stack(asm.R2, chunk)...)
	emit(asm.Mov.Reg(asm.R1, seq), asm.Mov.Reg(asm.R3, asm.R9), asm.FnSeqWrite.Call())
	emit(asm.JLE.Imm(left, copyChunk, "end"), asm.Add.Imm(left, -copyChunk), asm.Add.Imm(from, copyChunk), asm.Ja.Label("more"))

	label("end")
	emit(asm.Return())
	return p
}

// OpenMemory loads the program. Every error is an *Unavailable.
func OpenMemory() (*Memory, error) {
	if err := probeIterators(); err != nil {
		return nil, err
	}
	layouts, err := kernelLayouts()
	if err != nil {
		return nil, &Unavailable{NoBTF, err}
	}
	m := &Memory{Layouts: layouts, host: -1, pass: -1}
	if err := m.load(); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *Memory) load() (err error) {
	if m.hook == 0 {
		return &Unavailable{TooOld, errors.New("it has no task iterator")}
	}
	// Locked, as the program cannot fault it in.
	m.order, err = unix.Mmap(-1, 0, unix.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_LOCKED)
	if err != nil {
		return &Unavailable{Failed, os.NewSyscallError("mmap", err)}
	}
	var code bytes.Buffer
	if err := memoryProgram(uint64(uintptr(unsafe.Pointer(&m.order[0])))).Marshal(&code, binary.LittleEndian); err != nil {
		return &Unavailable{Failed, err}
	}
	if m.program, err = loadExplained(code.Bytes(), "Dual MIT/GPL", m.hook); err != nil {
		return err
	}
	if m.host, err = attach(m.program, scope{}); err != nil {
		return &Unavailable{Failed, err}
	}
	return nil
}

// Close unloads the program.
func (m *Memory) Close() {
	m.pass.close()
	m.host.close()
	_ = m.program.Close()
	_ = unix.Munmap(m.order)
}

// Err returns the first failure of the iterator itself. Memory that cannot be read is none.
func (m *Memory) Err() error { return m.err }

func (m *Memory) note(err error) bool {
	if m.err == nil {
		m.err = err
	}
	return err == nil
}

func (m *Memory) give(kind, address uint64, size int) {
	binary.LittleEndian.PutUint64(m.order, kind)
	binary.LittleEndian.PutUint64(m.order[8:], address)
	binary.LittleEndian.PutUint64(m.order[16:], uint64(size))
}

// Read copies kernel memory. What cannot be read comes as zeros.
func (m *Memory) Read(address uint64, into []byte) {
	clear(into)
	for len(into) > 0 && m.err == nil {
		part := into[:min(len(into), maxCopy)]
		m.give(orderCopy, address, len(part))
		// A read that one run of the program fills moves the pass on by one task, so a pass serves many.
		n, err := 0, error(nil)
		if m.pass >= 0 {
			n, err = m.pass.read(part, request{})
		}
		if n == 0 && err == nil {
			m.pass.close()
			if m.pass, err = m.host.begin(); err == nil {
				n, err = m.pass.read(part, request{})
			}
		}
		if err == nil && n != len(part) {
			err = errors.New("the iterator gave a short answer")
		}
		m.note(err)
		address, into = address+uint64(len(part)), into[len(part):]
	}
}

// Symbol returns the function or variable that the byte before an address is in, and the address's offset in it.
// The name is empty if the kernel has none.
func (m *Memory) Symbol(address uint64) (name string, offset uint64) {
	pass, err := m.host.begin()
	if !m.note(err) {
		return "", 0
	}
	defer pass.close()
	m.give(orderName, address, 0)
	// A read of one byte runs the program once. The next gets the rest of what that wrote.
	var text [1024]byte
	n, err := pass.read(text[:1], request{})
	if n == 1 {
		n, err = pass.read(text[1:], request{})
	}
	if !m.note(err) || strings.HasPrefix(string(text[:2]), "0x") {
		return "", 0
	}
	frame := parseFrame(string(text[:1+n]))
	return frame.Function, frame.Offset
}

// Tasks returns the addresses of the caller's task, and of the thread with a TID or with 0 of all that the caller
// can see. Before Linux 6.1 it returns all of them either way.
func (m *Memory) Tasks(tid int) (self uint64, tasks []uint64) {
	over := m.host
	if tid != 0 {
		if one, err := attach(m.program, scope{tid: uint32(tid)}); err == nil {
			defer one.close()
			over = one
		}
	}
	pass, err := over.begin()
	if !m.note(err) {
		return 0, nil
	}
	defer pass.close()
	m.give(orderTasks, 0, 0)
	for buffer := make([]byte, maxCopy); ; {
		n, err := pass.read(buffer, request{})
		if !m.note(err) || n == 0 {
			return self, tasks
		}
		for pair := buffer[:n]; len(pair) >= 16; pair = pair[16:] {
			tasks, self = append(tasks, binary.LittleEndian.Uint64(pair)), binary.LittleEndian.Uint64(pair[8:])
		}
	}
}
