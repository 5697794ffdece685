package perf

import (
	"encoding/binary"
	"math/bits"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/native/unwind"
)

const headerSize = 8

var native = binary.NativeEndian

// Sample is a thread at one instant.
type Sample struct {
	// InKernel says that it was in a system call or a fault. Regs and Stack are then those of the way in.
	InKernel bool
	Is32Bit  bool // and so it has neither registers nor stack here
	Regs     unwind.Regs
	// Stack starts at the stack pointer, and ends no later than the first page that is not in memory.
	Stack []byte
}

// registerMask selects the general registers and the program counter, as asm/perf_regs.h numbers them.
func registerMask(arch unwind.Arch) uint64 {
	if arch == unwind.ARM64 {
		return 1<<33 - 1 // x0 to x30, sp, pc
	}
	return 0xff01ff // ax bx cx dx si di bp sp ip, r8 to r15
}

// parseSample parses a record of the ring (linux/perf_event.h), if it is a sample of a user thread.
func parseSample(arch unwind.Arch, record []byte) (s Sample, ok bool) {
	count := bits.OnesCount64(registerMask(arch))
	const abiAt, registersAt = headerSize, headerSize + 8
	stackAt := registersAt + 8*count + 8
	if len(record) < stackAt || native.Uint32(record) != unix.PERF_RECORD_SAMPLE {
		return s, false
	}
	s.InKernel = native.Uint16(record[4:])&unix.PERF_RECORD_MISC_CPUMODE_MASK != unix.PERF_RECORD_MISC_USER
	if abi := native.Uint64(record[abiAt:]); abi != unix.PERF_SAMPLE_REGS_ABI_64 {
		s.Is32Bit = abi == unix.PERF_SAMPLE_REGS_ABI_32
		return s, s.Is32Bit
	}
	const pc = -1
	dwarf := [...]int{0, 3, 2, 1, 4, 5, 6, 7, pc, 8, 9, 10, 11, 12, 13, 14, 15}
	for i := range count {
		value := native.Uint64(record[registersAt+8*i:])
		switch {
		case arch == unwind.ARM64 && i < count-1:
			s.Regs.Set(i, value)
		case arch == unwind.ARM64 || dwarf[i] == pc:
			s.Regs.PC = value
		default:
			s.Regs.Set(dwarf[i], value)
		}
	}
	// The room for the stack is followed by how much of it was filled.
	room, rest := native.Uint64(record[stackAt-8:]), record[stackAt:]
	if len(rest) >= 8 && room <= uint64(len(rest)-8) {
		s.Stack = rest[:min(room, native.Uint64(rest[room:]))]
	}
	return s, true
}
