// Package bpf holds the eBPF programs: task iterators that read the state, registers, kernel stacks and timers of
// threads, one that reads the kernel's structs, and a watch that counts system calls. None stops or wakes a
// thread. The calls have no deadline, so they belong in a helper.
//
// Of this module it may import only unwind, syscalls and observe.
package bpf

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
)

const programName = "procwitness"

// Program is the loaded iterator. It holds no state, so goroutines and processes may share it.
type Program struct {
	file *os.File
}

// Load loads the iterator into the kernel. Every error is an *Unavailable.
func Load() (*Program, error) {
	file, err := loadTaskIterator(loadTasks, programName)
	if err != nil {
		return nil, err
	}
	return &Program{file}, nil
}

// prepare returns an object, the kernel's forms of the types that it reads, and the ID of the task iterator's hook.
func prepare(object func() (*ebpf.CollectionSpec, error)) (*ebpf.CollectionSpec, *btf.Spec, uint32, error) {
	if err := probeIterators(); err != nil {
		return nil, nil, 0, err
	}
	kernel, err := openKernelTypes()
	if err != nil {
		return nil, nil, 0, &Unavailable{NoBTF, err}
	}
	defer kernel.close()
	spec, err := object()
	if err != nil {
		return nil, nil, 0, &Unavailable{Failed, err}
	}
	target, hook, err := kernel.extract(spec.Types, "bpf_iter_task")
	if err != nil {
		return nil, nil, 0, &Unavailable{NoBTF, err}
	}
	return spec, target, hook, nil
}

func loadTaskIterator(object func() (*ebpf.CollectionSpec, error), name string) (*os.File, error) {
	spec, target, hook, err := prepare(object)
	if err != nil {
		return nil, err
	}
	if hook == 0 {
		return nil, &Unavailable{TooOld, errors.New("it has no task iterator")}
	}
	source := spec.Programs[name]
	code, err := relocate(source.Instructions, target)
	if err != nil {
		return nil, &Unavailable{Failed, err}
	}
	return loadExplained(code, source.License, hook)
}

// loadExplained loads an iterator, and asks the verifier for its reasons only if that fails.
func loadExplained(code []byte, license string, hook uint32) (*os.File, error) {
	file, err := loadIterator(code, license, hook, nil)
	if err != nil {
		log := make([]byte, 4<<20)
		if file, err = loadIterator(code, license, hook, log); err != nil {
			return nil, explain(err, cString(log))
		}
	}
	return file, nil
}

// relocate applies CO-RE and returns the bytecode. ebpf.NewProgram would do the same, but only
// after decoding the kernel's whole BTF, which takes longer than all the rest of a collection.
func relocate(program asm.Instructions, target *btf.Spec) ([]byte, error) {
	var relocations []*btf.CORERelocation
	var sites []*asm.Instruction
	for i := range program {
		if relocation := btf.CORERelocationMetadata(&program[i]); relocation != nil {
			relocations = append(relocations, relocation)
			sites = append(sites, &program[i])
		}
	}
	fixups, err := btf.CORERelocate(relocations, []*btf.Spec{target}, binary.LittleEndian, new(btf.Builder).Add)
	if err != nil {
		return nil, err
	}
	for i, fixup := range fixups {
		if err := fixup.Apply(sites[i]); err != nil {
			return nil, fmt.Errorf("%s: %w", relocations[i], err)
		}
	}
	var code bytes.Buffer
	err = program.Marshal(&code, binary.LittleEndian)
	return code.Bytes(), err
}

// Files returns the descriptors that keep the program loaded, for Adopt in another process.
// They still belong to p.
func (p *Program) Files() []*os.File {
	return []*os.File{p.file}
}

// Adopt returns the program whose Files these are, and takes them over.
func Adopt(files []*os.File) (*Program, error) {
	if len(files) != 1 {
		return nil, fmt.Errorf("adopting the eBPF program: got %d descriptors, want 1", len(files))
	}
	name, err := loadedName(files[0])
	if err != nil {
		return nil, fmt.Errorf("adopting the eBPF program: %w", err)
	}
	if name != programName {
		return nil, fmt.Errorf("adopting the eBPF program: the descriptor is of %q", name)
	}
	return &Program{files[0]}, nil
}

// Close releases the program. The kernel unloads it when no process holds it any more.
func (p *Program) Close() error {
	return p.file.Close()
}

// cString returns the bytes before the first NUL.
func cString(b []byte) []byte {
	text, _, _ := bytes.Cut(b, []byte{0})
	return text
}
