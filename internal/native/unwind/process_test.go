//go:build linux

package unwind

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/test/lab"
)

// process gives a Space the files and memory of a live process, and counts what it asks for.
type process struct {
	t        testing.TB
	pid      int
	mem      *os.File
	mappings []Mapping
	opened   []string
	read     int
	noDebug  bool
}

func inspect(t testing.TB, pid int) *process {
	t.Helper()
	p := &process{t: t, pid: pid}
	p.readMaps()
	var err error
	if p.mem, err = os.Open(fmt.Sprintf("/proc/%d/mem", pid)); os.IsPermission(err) {
		lab.Skip(t, "needs the right to trace its own children")
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { p.mem.Close() })
	return p
}

func (p *process) readMaps() {
	p.mappings = nil
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", p.pid))
	if err != nil {
		p.t.Fatal(err)
	}
	for line := range strings.Lines(string(maps)) {
		var m Mapping
		var perms string
		if _, err := fmt.Sscanf(line, "%x-%x %s %x %s %d", &m.Start, &m.End, &perms, &m.Offset, &m.Device, &m.Inode); err != nil {
			p.t.Fatal(line, err)
		}
		m.Exec, m.Path = perms[2] == 'x', strings.Join(strings.Fields(line)[5:], " ")
		p.mappings = append(p.mappings, m)
	}
}

func (p *process) space() *Space { return New(Native(), p.mappings, p) }

type countingReader struct {
	io.ReaderAt
	total *int
}

func (r countingReader) ReadAt(buf []byte, off int64) (int, error) {
	*r.total += len(buf)
	return r.ReaderAt.ReadAt(buf, off)
}

func (p *process) Open(m Mapping) (io.ReaderAt, int64, error) {
	if size := int64(m.End - m.Start); m.Path == vdso {
		return io.NewSectionReader(p.mem, int64(m.Start), size), size, nil
	}
	return p.open(m.Path)
}

func (p *process) OpenDebug(path string) (io.ReaderAt, int64, error) {
	if p.noDebug {
		return nil, 0, os.ErrNotExist
	}
	return p.open(path)
}

func (p *process) open(path string) (io.ReaderAt, int64, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	p.t.Cleanup(func() { f.Close() })
	p.opened = append(p.opened, path)
	size, err := f.Seek(0, io.SeekEnd)
	return countingReader{f, &p.read}, size, err
}

// syscallRegs returns what the /proc engine knows of a thread.
func (p *process) syscallRegs(tid int) Regs {
	line, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/syscall", p.pid, tid))
	fields := strings.Fields(string(line))
	if err != nil || len(fields) < 3 {
		p.t.Fatalf("syscall of %d: %q, %v", tid, line, err)
	}
	words := make([]uint64, len(fields))
	for i, field := range fields {
		words[i], _ = strconv.ParseUint(field, 0, 64)
	}
	regs := FromSyscall(Native(), words[len(words)-2], words[len(words)-1])
	if len(words) == 9 {
		regs.SetArguments(Native(), [6]uint64(words[1:]))
	}
	return regs
}

// allRegs returns every register of a thread, and calls during while the thread stands still.
func (p *process) allRegs(tid int, during ...func(Regs)) Regs {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	check := func(err error) {
		if err != nil {
			p.t.Fatalf("tracing %d: %v", tid, err)
		}
	}
	check(unix.PtraceSeize(tid))
	check(unix.PtraceInterrupt(tid))
	var status unix.WaitStatus
	_, err := unix.Wait4(tid, &status, unix.WALL, nil)
	check(err)
	var raw unix.PtraceRegs
	check(unix.PtraceGetRegs(tid, &raw))
	regs, err := FromPtRegs(Native(), unsafe.Slice((*uint64)(unsafe.Pointer(&raw)), unsafe.Sizeof(raw)/8))
	check(err)
	for _, f := range during {
		f(regs)
	}
	var pending unix.Signal
	if status>>16 == 0 { // a signal stopped it first, and is still to be delivered
		pending = status.StopSignal()
	}
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_DETACH, uintptr(tid), 0, uintptr(pending), 0, 0); errno != 0 {
		check(errno)
	}
	return regs
}

func (p *process) copyAt(addr uint64, size int) Segment {
	s := Segment{Addr: addr - Native().RedZone(), Data: make([]byte, size)}
	n, _ := p.mem.ReadAt(s.Data, int64(s.Addr))
	s.Data = s.Data[:n]
	return s
}

// unwind starts with a small copy, and extends it by whatever the result asks for.
func (p *process) unwind(s *Space, regs Regs) Result {
	mem := Memory{p.copyAt(regs.SP(Native()), 512)}
	for {
		r := s.Unwind(regs, mem)
		if r.Want == 0 || len(mem) > 64 {
			return r
		}
		mem = append(mem, p.copyAt(r.Want, 16<<10))
	}
}
