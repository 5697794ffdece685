package bpf

import (
	"bytes"
	"errors"
	"os"
	"runtime"
	"testing"

	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/test/lab"
)

func causeOf(err error) Cause {
	if u, ok := errors.AsType[*Unavailable](err); ok {
		return u.Cause
	}
	return ""
}

// loadAfter returns the error of Load on a thread that change has altered, and that then ends.
func loadAfter(t *testing.T, change func() error) error {
	t.Helper()
	var changeErr, loadErr error
	done := make(chan struct{})
	var run func()
	run = func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() { // the main thread would outlive the goroutine
			defer runtime.UnlockOSThread()
			go run()
			<-done
			return
		}
		defer close(done)
		if changeErr = change(); changeErr == nil {
			_, loadErr = Load()
		}
	}
	go run()
	<-done
	if changeErr != nil {
		t.Fatal(changeErr)
	}
	return loadErr
}

func TestLoadWithoutPrivilege(t *testing.T) {
	err := loadAfter(t, func() error {
		return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0])
	})
	if causeOf(err) != NoPrivilege {
		t.Errorf("got %v", err)
	}
}

func TestLoadWithoutBTF(t *testing.T) {
	load(t)
	lab.NeedRoot(t, "mounts")
	for name, content := range map[string][]byte{"missing": nil, "empty": {}, "damaged": bytes.Repeat([]byte{0x9f, 0xeb}, 100)} {
		err := loadAfter(t, func() error {
			if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
				return err
			}
			if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
				return err
			}
			if err := unix.Mount("none", "/sys/kernel/btf", "tmpfs", 0, ""); err != nil || content == nil {
				return err
			}
			return os.WriteFile("/sys/kernel/btf/vmlinux", content, 0o444)
		})
		if causeOf(err) != NoBTF {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestVerifierLogsAreExplained(t *testing.T) {
	for log, want := range map[string]Cause{
		"9: (85) call bpf_probe_read_kernel#113\nunknown func bpf_probe_read_kernel#113\nprocessed 9 insns\n": Lockdown,
		"program of this type cannot use helper bpf_probe_read_kernel#113\nprocessed 9 insns\n":               Lockdown,
		"5: (85) call unknown#175\ninvalid func unknown#175\nprocessed 6 insns\n":                             TooOld,
		"invalid func unknown#195896080\nprocessed 6 insns\n":                                                 Failed,
		"R1 invalid mem access 'scalar'\nprocessed 6 insns\n":                                                 Failed,
		"": Failed,
	} {
		if got := explain(unix.EINVAL, []byte(log)); got.Cause != want {
			t.Errorf("%q: got %v, want %s", log, got, want)
		}
	}
}

func TestAdoptRefusesOtherFiles(t *testing.T) {
	for _, files := range [][]*os.File{nil, {os.Stdin}, {nil}} {
		if _, err := Adopt(files); err == nil {
			t.Errorf("adopted %v", files)
		}
	}
}

func TestExtractedTypesRelocateAsTheWholeBTF(t *testing.T) {
	kernel, err := openKernelTypes()
	if err != nil {
		lab.Skip(t, err.Error())
	}
	defer kernel.close()
	whole, err := btf.LoadKernelSpec()
	if err != nil {
		t.Fatal(err)
	}
	extracted, hook, err := kernel.extract(source(t).Types, "bpf_iter_task")
	if err != nil {
		t.Fatal(err)
	}
	if function, err := whole.TypeByID(btf.TypeID(hook)); err != nil || function.TypeName() != "bpf_iter_task" {
		t.Errorf("the hook is %v, %v", function, err)
	}
	var code [2][]byte
	for i, target := range []*btf.Spec{whole, extracted} {
		if code[i], err = relocate(source(t).Programs[programName].Instructions, target); err != nil {
			t.Fatal(err)
		}
	}
	if !bytes.Equal(code[0], code[1]) {
		t.Error("the programs differ")
	}
}

func FuzzKernelTypes(f *testing.F) {
	local := source(f).Types
	var seed btf.Builder
	for t, err := range local.All() {
		if err != nil {
			f.Fatal(err)
		}
		if _, err := seed.Add(t); err != nil {
			f.Fatal(err)
		}
	}
	raw, err := seed.Marshal(nil, nil)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(raw)
	f.Fuzz(func(t *testing.T, raw []byte) {
		kernel, err := parseKernelTypes(raw)
		if err != nil {
			return
		}
		if spec, id, err := kernel.extract(local, programName); err == nil && (spec == nil || int(id) > len(raw)/typeSize) {
			t.Errorf("got %v and function %d", spec, id)
		}
	})
}

func TestParseFrame(t *testing.T) {
	for line, want := range map[string]Frame{
		"do_syscall_64+0x5d/0xc0":                 {"do_syscall_64", "", 0x5d},
		"rpc_wait_bit_killable+0xd/0x60 [sunrpc]": {"rpc_wait_bit_killable", "sunrpc", 0xd},
		"do_select.constprop.0+0x1a0/0x800":       {"do_select.constprop.0", "", 0x1a0},
		"0xffffffffc0a01234":                      {"0xffffffffc0a01234", "", 0},
	} {
		if got := parseFrame(line); got != want {
			t.Errorf("%q: got %+v", line, got)
		}
	}
}

func BenchmarkLoad(b *testing.B) {
	load(b)
	for b.Loop() {
		p, err := Load()
		if err != nil {
			b.Fatal(err)
		}
		p.Close()
	}
}
