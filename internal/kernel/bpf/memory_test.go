package bpf

import (
	"bytes"
	"encoding/binary"
	"os"
	"runtime"
	"testing"

	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/test/lab"
)

func openMemory(t *testing.T) *Memory {
	t.Helper()
	lab.NeedRoot(t, "it loads an eBPF program")
	m, err := OpenMemory()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.Close)
	return m
}

func TestMemoryReadsTheCallersTask(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	m := openMemory(t)
	self, _ := m.Tasks(os.Getpid())
	comm, _ := m.Offset("task_struct.comm")
	want := procFile(os.Getpid(), unix.Gettid(), "comm")
	// More reads than the host has tasks, so that a pass runs out, and each longer than one run of the program copies.
	_, all := m.Tasks(0)
	for range len(all) + 2 {
		task := make([]byte, max(comm+16, maxCopy+1))
		if m.Read(self, task); string(cString(task[comm:])) != string(bytes.TrimSpace([]byte(want))) {
			t.Fatalf("got the name %q, want %q", cString(task[comm:]), want)
		}
	}
	nothing := []byte{1, 2, 3}
	if m.Read(8, nothing); !bytes.Equal(nothing, []byte{0, 0, 0}) || m.Err() != nil {
		t.Errorf("memory that is not there gave %v, %v", nothing, m.Err())
	}
	if name, _ := m.Symbol(self); name != "" {
		t.Errorf("the heap has the symbol %q", name)
	}
}

func TestLayoutsEqualThoseOfTheLibrary(t *testing.T) {
	m := openMemory(t)
	whole, err := btf.LoadKernelSpec()
	if err != nil {
		t.Fatal(err)
	}
	var compare func(prefix string, members []btf.Member, base btf.Bits)
	compare = func(prefix string, members []btf.Member, base btf.Bits) {
		for _, member := range members {
			path := prefix
			if member.Name != "" {
				path += "." + member.Name
				if got, exists := m.Offset(path); !exists || got != uint64(base+member.Offset)/8 {
					t.Errorf("%s is at %d (%t), want %d", path, got, exists, (base+member.Offset)/8)
				}
			}
			switch inner := btf.UnderlyingType(member.Type).(type) {
			case *btf.Struct:
				compare(path, inner.Members, base+member.Offset)
			case *btf.Union:
				compare(path, inner.Members, base+member.Offset)
			}
		}
	}
	for _, name := range []string{"task_struct", "dentry", "super_block", "vm_fault"} {
		var s *btf.Struct
		if err := whole.TypeByName(name, &s); err != nil {
			t.Fatal(err)
		}
		compare(name, s.Members, 0)
	}
	if _, exists := m.Offset("task_struct.no_such_member"); exists {
		t.Error("a member that is not there has an offset")
	}
}

func FuzzLayouts(f *testing.F) {
	inner := &btf.Struct{Size: 8, Members: []btf.Member{{Name: "b", Type: &btf.Int{Name: "long", Size: 8}}}}
	var seed btf.Builder
	if _, err := seed.Add(&btf.Struct{Name: "s", Size: 16, Members: []btf.Member{{Type: inner}, {Name: "a", Type: inner, Offset: 64}}}); err != nil {
		f.Fatal(err)
	}
	raw, err := seed.Marshal(nil, &btf.MarshalOptions{Order: binary.LittleEndian})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(raw, raw)
	f.Fuzz(func(t *testing.T, kernel, module []byte) {
		l := &Layouts{structs: map[string][]uint32{}, offsets: map[string]int{}}
		for _, raw := range [][]byte{kernel, module} {
			if part, err := parseKernelTypes(raw); err != nil || l.add(part) != nil {
				break
			}
		}
		if offset, _ := l.Offset("s.a.b"); bytes.Equal(kernel, raw) && offset != 8 {
			t.Errorf("got the offset %d, want 8", offset)
		}
	})
}
