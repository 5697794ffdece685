// Package waits finds what a thread sleeps on inside the kernel: a lock and its owner, a FUSE request, a page or a
// path. It follows the kernel's structs without a lock, so it checks every step against another. No address leaves it.
//
// A waiter keeps its record on its own stack, and that record's list must lead to the lock or the wait queue. A finding
// counts only if the thread has not run meanwhile. All offsets come from BTF, so one reader serves every kernel.
package waits

import (
	"encoding/binary"
	"runtime"
	"strings"

	"github.com/procwitness/procwitness/internal/observe"
)

// Memory is the kernel's memory and its layouts, as bpf.Memory has them.
type Memory interface {
	Read(address uint64, into []byte)
	Offset(member string) (uint64, bool)
	Symbol(address uint64) (name string, offset uint64)
	Tasks(tid int) (self uint64, tasks []uint64)
}

// Kernel is one look at the kernel. What it has found it keeps, so a later look needs a new one.
type Kernel struct {
	memory   Memory
	progress func()

	// The caller's PID namespace, and its depth.
	namespace, level uint64
	// An address in each part of memory: the heap, the stacks and the kernel's image.
	heap, stacks, image uint64

	byTID   map[int]uint64 // only where the kernel cannot find one task
	queued  map[uint64]*observe.KernelLock
	symbols map[uint64]string
	scans   int
}

// New starts a look. It calls progress now and then during long walks.
func New(memory Memory, ownTID int, progress func()) *Kernel {
	k := &Kernel{memory: memory, progress: progress, queued: map[uint64]*observe.KernelLock{}, symbols: map[uint64]string{}}
	self, _ := memory.Tasks(ownTID)
	k.heap = self
	k.stacks, k.image = k.word(self, "task_struct.stack"), k.word(self, "task_struct.sched_class")
	pid := k.word(self, "task_struct.thread_pid")
	k.level = uint64(k.half(pid, "pid.level"))
	k.namespace = k.word(k.upid(pid), "upid.ns")
	return k
}

func distance(a, b uint64) uint64 { return max(a, b) - min(a, b) }

func isKernel(address uint64) bool { return address>>56 == 0xff && address < ^uint64(0)-1<<16 }

func (k *Kernel) inImage(address uint64) bool {
	const largestImage = 64 << 20
	const amd64Modules, amd64Fixed = 0xffffffffc0000000, 0xffffffffff000000
	return distance(address, k.image) < largestImage || runtime.GOARCH == "amd64" && address >= amd64Modules && address < amd64Fixed
}

// plain reports whether an address that may be anything is in ordinary memory. A device's registers are mapped among
// the stacks, and reading one can change it.
func (k *Kernel) plain(address uint64) bool {
	stacksInHeap := distance(k.heap, k.stacks) < 1<<36
	nearHeap := distance(address, k.heap) < distance(address, k.stacks) || stacksInHeap && distance(address, k.heap) < 1<<40
	return isKernel(address) && (nearHeap || k.inImage(address))
}

func (k *Kernel) has(member string) bool {
	_, exists := k.memory.Offset(member)
	return exists
}

// offset returns that of the first of some members that this kernel has.
func (k *Kernel) offset(members ...string) (uint64, bool) {
	for _, member := range members {
		if offset, exists := k.memory.Offset(member); exists {
			return offset, true
		}
	}
	return 0, false
}

// at returns the address of a member. As for all that follow, the result is 0 if there is no struct or no such member.
func (k *Kernel) at(base uint64, members ...string) uint64 {
	if offset, exists := k.offset(members...); exists && base != 0 {
		return base + offset
	}
	return 0
}

// around returns the struct of which an address is a member.
func (k *Kernel) around(address uint64, members ...string) uint64 {
	if offset, exists := k.offset(members...); exists && address != 0 {
		return address - offset
	}
	return 0
}

func (k *Kernel) number(address uint64, size int) uint64 {
	var raw [8]byte
	if isKernel(address) {
		k.memory.Read(address, raw[:size])
	}
	return binary.LittleEndian.Uint64(raw[:])
}

func (k *Kernel) word(base uint64, members ...string) uint64 {
	return k.number(k.at(base, members...), 8)
}

func (k *Kernel) half(base uint64, members ...string) uint32 {
	return uint32(k.number(k.at(base, members...), 4))
}

// follow goes along pointers, for as long as they lead to ordinary memory.
func (k *Kernel) follow(base uint64, pointers ...string) uint64 {
	for _, pointer := range pointers {
		if !k.plain(base) {
			return 0
		}
		base = k.word(base, pointer)
	}
	if !k.plain(base) {
		return 0
	}
	return base
}

func (k *Kernel) words(address uint64, count int) []uint64 {
	raw, words := make([]byte, 8*count), make([]uint64, count)
	if isKernel(address) {
		k.memory.Read(address, raw)
	}
	for i := range words {
		words[i] = binary.LittleEndian.Uint64(raw[8*i:])
	}
	return words
}

// function returns the name of the function that a word points into, without the suffixes of the compiler.
func (k *Kernel) function(word uint64) string {
	if runtime.GOARCH == "arm64" && word>>55&1 != 0 { // a return address is signed in its top bits
		word |= 0xffff << 48
	}
	if !k.inImage(word) {
		return ""
	}
	name, known := k.symbols[word]
	if !known {
		name, _ = k.memory.Symbol(word)
		name, _, _ = strings.Cut(name, ".")
		k.symbols[word] = name
	}
	return name
}

// ring returns the other nodes of a list, or false if it does not lead back to its start.
func (k *Kernel) ring(start uint64) (nodes []uint64, closed bool) {
	const longest = 1 << 16
	for node := k.number(start, 8); node != start; node = k.number(node, 8) {
		if !isKernel(node) || len(nodes) == longest {
			return nil, false
		}
		if nodes = append(nodes, node); len(nodes)%256 == 0 {
			k.progress()
		}
	}
	return nodes, true
}
