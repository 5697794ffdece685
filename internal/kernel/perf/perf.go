// Package perf samples the registers and the stack of a running thread. The kernel takes each sample in a timer
// interrupt, so the thread is neither stopped nor signalled. Its calls have no deadline, so they belong in a helper.
//
// Of this module it imports only internal/native/unwind.
package perf

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/native/unwind"
)

const (
	// MaxStack is the most that a sample can hold of a stack: the size of a record is a 16-bit number.
	MaxStack = 63 << 10
	// The kernel's buffer for one thread. It is locked memory, of which a process may have 8 MiB by default.
	minRing, maxRing, allRings = 128 << 10, 1 << 20, 7 << 20
)

// Sampler takes samples of one thread.
type Sampler struct {
	fd     int
	mapped []byte
	record []byte
}

// Open prepares to take a sample for each period of CPU time that a thread uses. Memory is shared out among as
// many samplers as together says.
func Open(tid int, period time.Duration, together int) (*Sampler, error) {
	ring := min(max(1<<(bits.Len(uint(allRings/together))-1), minRing), maxRing)
	attr := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_CPU_CLOCK, Sample: uint64(period.Nanoseconds()),
		Sample_type:      unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_STACK_USER,
		Sample_regs_user: registerMask(unwind.Native()), Sample_stack_user: uint32(min(MaxStack, ring/4-1024)),
		Bits: unix.PerfBitDisabled,
	}
	attr.Size = uint32(unsafe.Sizeof(attr))
	fd, err := unix.PerfEventOpen(&attr, tid, -1, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("perf_event_open", err)
	}
	for ; ; ring /= 2 {
		mapped, err := unix.Mmap(fd, 0, os.Getpagesize()+ring, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if err == nil {
			return &Sampler{fd: fd, mapped: mapped}, nil
		}
		if ring == minRing {
			unix.Close(fd)
			return nil, fmt.Errorf("%w: %s", ErrNoBuffer, err.Error())
		}
	}
}

// ErrNoBuffer is the error of Open when the kernel refuses memory for the samples.
var ErrNoBuffer = errors.New("the kernel gave no locked memory for samples")

// Start begins the sampling.
func (s *Sampler) Start() error {
	return os.NewSyscallError("ioctl", unix.IoctlSetInt(s.fd, unix.PERF_EVENT_IOC_ENABLE, 0))
}

// Close ends it.
func (s *Sampler) Close() {
	_ = unix.Munmap(s.mapped)
	unix.Close(s.fd)
}

// Drain calls each for the samples that have arrived. A sample's stack is valid only during the call.
func (s *Sampler) Drain(each func(Sample)) {
	control, ring := (*unix.PerfEventMmapPage)(unsafe.Pointer(&s.mapped[0])), s.mapped[os.Getpagesize():]
	head := atomic.LoadUint64(&control.Data_head)
	for tail := control.Data_tail; tail < head; {
		at := int(tail % uint64(len(ring)))
		size := max(int(native.Uint16(ring[at+6:])), headerSize) // records are aligned, so a header never wraps
		record := ring[at:min(at+size, len(ring))]
		if len(record) < size {
			s.record = append(append(s.record[:0], record...), ring[:size-len(record)]...)
			record = s.record
		}
		if sample, ok := parseSample(unwind.Native(), record); ok {
			each(sample)
		}
		tail += uint64(size)
		atomic.StoreUint64(&control.Data_tail, tail)
	}
}
