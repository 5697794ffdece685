package perf

import (
	"bytes"
	"math/bits"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/native/unwind"
)

// test/readers holds the tests on real threads.

// record returns a sample whose nth register holds 100+n, with room for 16 bytes of stack of which 8 are filled.
func record(arch unwind.Arch, abi uint64) []byte {
	data := native.AppendUint64(nil, unix.PERF_RECORD_SAMPLE|unix.PERF_RECORD_MISC_USER<<32)
	data = native.AppendUint64(data, abi)
	for n := range uint64(bits.OnesCount64(registerMask(arch))) {
		data = native.AppendUint64(data, 100+n)
	}
	return native.AppendUint64(append(native.AppendUint64(data, 16), "in stackleftover"...), 8)
}

func TestParseSample(t *testing.T) {
	for arch, want := range map[unwind.Arch][3]uint64{unwind.AMD64: {106, 107, 108}, unwind.ARM64: {129, 131, 132}} {
		s, ok := parseSample(arch, record(arch, unix.PERF_SAMPLE_REGS_ABI_64))
		if !ok || s.InKernel || [3]uint64{s.Regs.R[arch.FP()], s.Regs.SP(arch), s.Regs.PC} != want || string(s.Stack) != "in stack" {
			t.Errorf("got %+v", s)
		}
		if s, ok := parseSample(arch, record(arch, unix.PERF_SAMPLE_REGS_ABI_32)); !ok || !s.Is32Bit || s.Stack != nil {
			t.Errorf("32-bit: got %+v", s)
		}
	}
}

func FuzzParseSample(f *testing.F) {
	f.Add(record(unwind.AMD64, unix.PERF_SAMPLE_REGS_ABI_64))
	f.Add(record(unwind.ARM64, unix.PERF_SAMPLE_REGS_ABI_64))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, arch := range []unwind.Arch{unwind.AMD64, unwind.ARM64} {
			if s, ok := parseSample(arch, data); !bytes.Contains(data, s.Stack) || !ok && s.Regs.Known != 0 {
				t.Errorf("got %+v", s)
			}
		}
	})
}
