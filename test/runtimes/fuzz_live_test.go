package runtimes_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/runtimes"
	"github.com/procwitness/procwitness/test/lab"
)

// damaged is the memory of a stopped process, with some words replaced.
type damaged struct {
	mem   io.ReaderAt
	pages map[int64][]byte
	words map[int64]uint64 // by their aligned addresses
	seen  map[int64]bool   // the words that were read, while it is not nil
}

func (d *damaged) ReadAt(p []byte, addr int64) (n int, err error) {
	const pageSize = 4096
	for n < len(p) {
		at := addr + int64(n)
		page, known := d.pages[at/pageSize]
		if !known {
			page = make([]byte, pageSize)
			if _, err := d.mem.ReadAt(page, at&^(pageSize-1)); err != nil {
				page = nil
			}
			d.pages[at/pageSize] = page
		}
		if page == nil {
			return n, io.ErrUnexpectedEOF
		}
		word := page[at%pageSize&^7:][:8]
		if value, replaced := d.words[at&^7]; replaced {
			word = binary.LittleEndian.AppendUint64(nil, value)
		}
		if d.seen != nil && len(p) <= 64 {
			d.seen[at&^7] = true
		}
		n += copy(p[n:], word[at%8:])
	}
	return n, nil
}

// stoppedTarget stops a process once it sleeps, and returns it as a reader sees it.
func stoppedTarget(f *testing.F, pid int) (*runtimes.Target, *damaged) {
	dir := fmt.Sprint("/proc/", pid)
	still := func() bool { _, still := footprint(pid); return still }
	lab.Eventually(f, "every thread to sleep", still)
	_ = syscall.Kill(pid, syscall.SIGSTOP)
	lab.Eventually(f, "every thread to stop", still)
	mem, err := os.Open(dir + "/mem")
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { mem.Close() })
	memory := &damaged{mem: mem, pages: map[int64][]byte{}}
	target := &runtimes.Target{PID: pid, Memory: memory, Open: func(m observe.Mapping) (runtimes.File, error) {
		file, err := os.Open(m.Path)
		if err != nil {
			return runtimes.File{}, err
		}
		f.Cleanup(func() { file.Close() })
		size, err := file.Seek(0, io.SeekEnd)
		return runtimes.File{ReaderAt: file, Size: size}, err
	}}
	maps, _ := os.ReadFile(dir + "/maps")
	for line := range strings.Lines(string(maps)) {
		var m observe.Mapping
		var access string
		_, _ = fmt.Sscanf(line, "%x-%x %s %x %s %d %s", &m.Start, &m.End, &access, &m.Offset, &m.Device, &m.Inode, &m.Path)
		m.Read, m.Exec = access[0] == 'r', access[2] == 'x'
		target.Maps = append(target.Maps, m)
	}
	tasks, _ := filepath.Glob(dir + "/task/*")
	for _, task := range tasks {
		tid, _ := strconv.Atoi(filepath.Base(task))
		thread := runtimes.Thread{TID: tid, NSTID: tid}
		call, _ := os.ReadFile(task + "/syscall")
		if words := strings.Fields(string(call)); len(words) > 2 {
			thread.Call.Known = true
			thread.Call.SP, _ = strconv.ParseUint(words[len(words)-2], 0, 64)
		}
		target.Threads = append(target.Threads, thread)
	}
	return target, memory
}

// fuzzLive damages the words that a reader uses of a real process. Random memory would stop it at the first check.
// Each 12 bytes of the input choose a word, and give it a new value or that of another word.
func fuzzLive(f *testing.F, reader runtimes.Reader, pid int) {
	const editSize = 12
	target, memory := stoppedTarget(f, pid)
	instance, err := reader.Attach(target)
	if err != nil {
		f.Fatal(err)
	}
	memory.seen = map[int64]bool{}
	read, err := instance.Read(target)
	if err != nil || !slices.ContainsFunc(read.Tasks, func(t observe.Task) bool { return len(t.Frames) > 0 }) {
		f.Fatalf("the sound process gives no frames: %v", err)
	}
	var used []int64
	for addr := range memory.seen {
		used = append(used, addr)
	}
	slices.Sort(used)
	memory.seen = nil
	random := rand.NewChaCha8([32]byte{})
	for edits := range 64 {
		seed := make([]byte, (1+edits)*editSize)
		_, _ = random.Read(seed)
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, edits []byte) {
		memory.words = map[int64]uint64{}
		for ; len(edits) >= editSize; edits = edits[editSize:] {
			choice, value := binary.LittleEndian.Uint32(edits), binary.LittleEndian.Uint64(edits[4:])
			if choice&1 != 0 {
				var other [8]byte
				_, _ = memory.ReadAt(other[:], used[value%uint64(len(used))])
				value = binary.LittleEndian.Uint64(other[:])
			}
			memory.words[used[int(choice>>1)%len(used)]] = value
		}
		read, _ := instance.Read(target)
		ids := map[observe.TaskID]bool{0: true}
		for _, task := range read.Tasks {
			if ids[task.ID] {
				t.Errorf("the ID %d is 0, or is given twice", task.ID)
			}
			ids[task.ID] = true
		}
	})
}
