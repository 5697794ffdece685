//go:build vm

package bpf

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/test/lab"
)

func TestFramesAreNamedDespiteKptrRestrict(t *testing.T) {
	lab.SetKernel(t, "/proc/sys/kernel/kptr_restrict", "2")
	frame := (*agree(t, load(t), lab.Start(t, "fuse_read").Target)[0].Stack)[0]
	if frame.Function == "" || strings.HasPrefix(frame.Function, "0x") {
		t.Errorf("got %+v", frame)
	}
}

func Test32BitTask(t *testing.T) {
	const base, headers, pause = 0x10000, 52 + 32, 29
	machine, flags, code := elf.EM_386, uint32(0), []byte{0xb8, pause, 0, 0, 0, 0xb3, 7, 0xcd, 0x80} // eax, bl, int 0x80
	if runtime.GOARCH == "arm64" {
		machine, flags, code = elf.EM_ARM, 0x05000000, []byte{pause, 0x70, 0xa0, 0xe3, 7, 0, 0xa0, 0xe3, 0, 0, 0, 0xef} // r7, r0, svc
	}
	size := uint32(headers + len(code))
	var program bytes.Buffer
	err := binary.Write(&program, binary.LittleEndian, struct {
		elf.Header32
		elf.Prog32
	}{
		elf.Header32{
			Ident: [16]byte{0x7f, 'E', 'L', 'F', 1, 1, 1}, Type: uint16(elf.ET_EXEC), Machine: uint16(machine), Version: 1,
			Entry: base + headers, Phoff: 52, Flags: flags, Ehsize: 52, Phentsize: 32, Phnum: 1,
		},
		elf.Prog32{Type: uint32(elf.PT_LOAD), Vaddr: base, Filesz: size, Memsz: size, Flags: uint32(elf.PF_R | elf.PF_X)},
	})
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "pause32")
	if err := os.WriteFile(path, append(program.Bytes(), code...), 0o755); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(path)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	p := load(t)
	lab.Eventually(t, "it pauses", func() bool {
		return strings.HasPrefix(procFile(cmd.Process.Pid, cmd.Process.Pid, "syscall"), fmt.Sprint(pause, " "))
	})
	if got := agree(t, p, cmd.Process.Pid)[0]; got.Syscall != pause || !got.Is32Bit || got.HasRegs || got.Args[0] != 7 {
		t.Errorf("got %+v", got)
	}
}
