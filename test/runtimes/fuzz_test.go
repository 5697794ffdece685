package runtimes_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/runtimes"
)

// damaged is the memory of a live process with some words changed. Random bytes would not get past a reader's first
// check, so a fuzzer chooses among the words that the reader really uses.
type damaged struct {
	from    io.ReaderAt
	pages   map[int64][]byte
	changed map[int64]uint64
	used    map[int64]bool
}

func (d *damaged) ReadAt(p []byte, addr int64) (int, error) {
	const pageSize = 4096
	for i := range p {
		at := addr + int64(i)
		if word, changed := d.changed[at&^7]; changed {
			p[i] = byte(word >> (8 * (at & 7)))
			continue
		}
		page, known := d.pages[at/pageSize]
		if !known {
			page = make([]byte, pageSize)
			if _, err := d.from.ReadAt(page, at&^(pageSize-1)); err != nil || at < 0 {
				return i, io.EOF
			}
			d.pages[at/pageSize] = page
		}
		if p[i] = page[at%pageSize]; d.used != nil {
			d.used[at&^7] = true
		}
	}
	return len(p), nil
}

// liveTarget describes a child of the test whose threads all sleep.
func liveTarget(t testing.TB, pid int) (*runtimes.Target, *damaged) {
	open := func(path string) (*os.File, error) {
		file, err := os.Open(path)
		t.Cleanup(func() { _ = file.Close() })
		return file, err
	}
	dir := fmt.Sprint("/proc/", pid)
	mem, err := open(dir + "/mem")
	if err != nil {
		t.Fatal(err)
	}
	memory := &damaged{from: mem, pages: map[int64][]byte{}}
	target := &runtimes.Target{PID: pid, Memory: memory, Open: func(m observe.Mapping) (runtimes.File, error) {
		file, err := open(m.Path)
		if err != nil {
			return runtimes.File{}, err
		}
		size, err := file.Seek(0, io.SeekEnd)
		return runtimes.File{ReaderAt: file, Size: size}, err
	}}
	target.ExePath, _ = os.Readlink(dir + "/exe")
	text, _ := os.ReadFile(dir + "/maps")
	for line := range strings.Lines(string(text)) {
		var m observe.Mapping
		var mode string
		_, _ = fmt.Sscanf(line, "%x-%x %s %x %s %d %s", &m.Start, &m.End, &mode, &m.Offset, &m.Device, &m.Inode, &m.Path)
		m.Read, m.Exec = mode[0] == 'r', mode[2] == 'x'
		target.Maps = append(target.Maps, m)
	}
	threads, _ := filepath.Glob(dir + "/task/*")
	for _, path := range threads {
		var thread runtimes.Thread
		call := &thread.Call
		_, _ = fmt.Sscan(filepath.Base(path), &thread.TID)
		text, _ := os.ReadFile(path + "/syscall")
		_, _ = fmt.Sscan(string(text), &call.Number, &call.Args[0], &call.Args[1], &call.Args[2], &call.Args[3], &call.Args[4], &call.Args[5], &call.SP)
		if wchan, _ := os.ReadFile(path + "/wchan"); strings.Contains(string(wchan), "futex") {
			call.Name = "futex"
		}
		thread.NSTID, call.Known = thread.TID, true
		target.Threads = append(target.Threads, thread)
	}
	return target, memory
}

// fuzzMemory has a reader read a process with damaged memory. It must end without a panic, and name only its own tasks.
func fuzzMemory(f *testing.F, reader runtimes.Reader, pid int) {
	const changeBytes, seeds, mostChanges = 12, 150, 40
	target, memory := liveTarget(f, pid)
	instance, err := reader.Attach(target)
	if err != nil {
		f.Fatal(err)
	}
	memory.used = map[int64]bool{}
	if sound, err := instance.Read(target); err != nil || !slices.ContainsFunc(sound.Tasks, func(t observe.Task) bool { return len(t.Wait.Holders)+len(t.Frames) > 0 }) {
		f.Fatalf("before any damage it read %+v, %v", sound, err)
	}
	used := slices.Sorted(maps.Keys(memory.used))
	memory.used = nil
	random := rand.NewChaCha8([32]byte{})
	for i := range seeds {
		seed := make([]byte, changeBytes*(1+i%mostChanges))
		_, _ = random.Read(seed)
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, changes []byte) {
		memory.changed = map[int64]uint64{}
		for ; len(changes) >= changeBytes; changes = changes[changeBytes:] {
			which, value := binary.LittleEndian.Uint32(changes), binary.LittleEndian.Uint64(changes[4:])
			other := used[value%uint64(len(used))]
			var word [8]byte
			_, _ = memory.ReadAt(word[:], other)
			// Any value, a small one, a pointer into a structure, or a copy of another word, which makes loops.
			memory.changed[used[int(which>>2)%len(used)]] = []uint64{value, value & 0xffff, uint64(other), binary.LittleEndian.Uint64(word[:])}[which&3]
		}
		read, _ := instance.Read(target)
		for _, task := range read.Tasks {
			for _, holder := range task.Wait.Holders {
				if holder.PID == 0 && holder.Task != 0 && read.Task(holder.Task) == nil {
					t.Errorf("%+v names a task that is not listed", task)
				}
			}
		}
	})
}
