package surfaces

import (
	"bytes"
	"encoding/binary"
	"math"
	"strings"
	"time"

	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/native/memory"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
	"github.com/procwitness/procwitness/internal/runtimes/libc"
)

var waitMemorySource = source{
	id: observe.WaitMemory, from: "/proc/PID/mem", after: []string{observe.Maps}, blocks: execLock | mmapLock, adds: true,
	forget: func(t *Target) { t.Peeks = nil },
	jobs:   []helper.Servable{peekJob}, read: readWaitMemory,
}

type memoryFacts struct {
	Ranges int `json:"ranges"`
}

type peekRequest struct {
	Shape observe.Shape
	Count int
	Span  span
	Addr  uint64
	// For a set of descriptors: the thread whose call has it.
	PID, TID int
}

// readWaitMemory reads the few bytes that explain a wait: a mutex, a poll set, a path, a timeout.
func readWaitMemory(rd *read) observe.Outcome {
	t := rd.target
	if t.Peeks == nil {
		t.Peeks = map[observe.Peek]observe.Peeked{}
	}
	var (
		requests []peekRequest
		asked    []observe.Peek
	)
	callers := callersOfSets(t.Current(), rd.need.Peeks)
	for _, peek := range rd.need.Peeks {
		t.Peeks[peek] = observe.Peeked{}
		if s, ok := spanOf(t.Maps, peek); ok {
			request := peekRequest{Shape: peek.Shape, Count: peek.Count, Span: s, Addr: peek.Addr}
			if isSet(peek.Shape) {
				request.PID, request.TID = t.PID, callers[peek.Addr]
			}
			requests, asked = append(requests, request), append(asked, peek)
		}
	}
	observe.SetFacts(&rd.out, memoryFacts{len(t.Peeks)})
	if outcome := t.mapsOutcome(); !outcome.Usable() {
		return outcome
	}
	return run(rd, peekJob, helper.Call[[]peekRequest, observe.Peeked]{
		Request: requests,
		Each: func(value observe.Peeked) {
			if len(asked) > 0 {
				t.Peeks[asked[0]], asked = value, asked[1:]
			}
		},
	}).Outcome
}

var peekJob = helper.Job[[]peekRequest, observe.Peeked]{Name: "peek", Run: func(requests []peekRequest, out *helper.Stream[observe.Peeked]) error {
	mem, err := memory.Open(out.Dir(0))
	if err != nil {
		return err
	}
	defer mem.Close()
	sets := setReader{threadReader: newThreadReader(0, func(helper.Step) {}), dir: out.Dir(0)}
	for _, r := range requests {
		var data []byte
		read := func() { data = r.Span.read(mem, make([]byte, r.Span.Len)) }
		if r.TID == 0 {
			read()
		} else if !sets.during(r, read) && r.Shape == observe.ShapeFDSet { // the array of a poll mostly outlives its call
			data = nil
		}
		if r.Shape == observe.ShapeJoin {
			out.Send(lockOwner(libc.JoinedThread(r.Addr, r.Span.Addr, data)))
		} else {
			out.Send(parsePeek(observe.Peek{Shape: r.Shape, Count: r.Count}, data))
		}
	}
	return nil
}}

// spanOf returns the memory that a value is parsed from. A thread descriptor lies on both sides of its futex.
func spanOf(maps []observe.Mapping, peek observe.Peek) (span, bool) {
	if m, mapped := observe.MappingAt(maps, peek.Addr); mapped && peek.Shape == observe.ShapeJoin {
		before := min(peek.Addr-m.Start, libc.JoinBytesBefore)
		return spanAt(maps, peek.Addr-before, int(before)+libc.JoinBytesAfter)
	}
	return spanAt(maps, peek.Addr, sizeOf(peek))
}

const (
	pollEntryBytes        = 8      // struct pollfd
	semOpBytes, maxSemOps = 6, 500 // struct sembuf, and SEMOPM
)

func sizeOf(peek observe.Peek) int {
	const maxPath, maxUnixAddress, flockBytes, timeBytes = 512, 110, 24, 16
	switch peek.Shape {
	case observe.ShapePath:
		return maxPath
	case observe.ShapeUnixAddress:
		return min(peek.Count, maxUnixAddress)
	case observe.ShapePollSet:
		return peek.Count * pollEntryBytes
	case observe.ShapeFDSet:
		return (peek.Count + 7) / 8
	case observe.ShapeFutexOwner:
		return 4
	case observe.ShapeMutex:
		return libc.MutexBytes
	case observe.ShapeRWLock:
		return libc.RWLockBytes
	case observe.ShapeMuslMutex:
		return libc.MuslMutexBytes
	case observe.ShapeFlock:
		return flockBytes
	case observe.ShapeSemOps:
		return min(peek.Count, maxSemOps) * semOpBytes
	default:
		return timeBytes
	}
}

// parsePeek parses a value of a 64-bit process. The memory may be cut short, and may hold anything.
func parsePeek(peek observe.Peek, data []byte) (value observe.Peeked) {
	order := binary.NativeEndian
	if peek.Shape == observe.ShapePath {
		if path, _, whole := bytes.Cut(data, []byte{0}); whole {
			return observe.Peeked{Known: true, Text: redact.Path(string(path))}
		}
		return value
	}
	if value.Known = len(data) >= sizeOf(peek); !value.Known {
		return value
	}
	switch peek.Shape {
	case observe.ShapeUnixAddress:
		value.Text = redact.Path(unixName(data))
	case observe.ShapePollSet:
		for ; len(data) >= pollEntryBytes; data = data[pollEntryBytes:] {
			if fd := int32(order.Uint32(data)); fd >= 0 {
				value.Watches = append(value.Watches, observe.Watch{FD: int(fd), Events: uint32(order.Uint16(data[4:]))})
			}
		}
	case observe.ShapeFDSet:
		for fd := range peek.Count {
			if data[fd/8]&(1<<(fd%8)) != 0 {
				value.Watches = append(value.Watches, observe.Watch{FD: fd})
			}
		}
	case observe.ShapeFutexOwner:
		value.Owner = libc.FutexOwner(order.Uint32(data))
	case observe.ShapeMutex:
		value = lockOwner(libc.MutexOwner(data))
	case observe.ShapeRWLock:
		value = lockOwner(libc.RWLockWriter(data))
	case observe.ShapeMuslMutex:
		value = lockOwner(libc.MuslMutexOwner(data))
	case observe.ShapeFlock:
		value.Lock, value.Known = parseFlock(data)
	case observe.ShapeSemOps:
		value.SemOp, value.Known = parseSemOps(data[:sizeOf(peek)])
	case observe.ShapeTimespec:
		value.Time, value.Known = parseTime(data, time.Nanosecond)
	default:
		value.Time, value.Known = parseTime(data, time.Microsecond)
	}
	return value
}

// lockOwner keeps nothing of memory that is not a lock.
func lockOwner(owner int, isLock bool) observe.Peeked {
	if !isLock {
		return observe.Peeked{}
	}
	return observe.Peeked{Known: true, Owner: owner}
}

// unixName returns the name in a struct sockaddr_un.
func unixName(data []byte) string {
	const familyBytes = 2
	switch {
	case len(data) <= familyBytes:
		return ""
	case data[familyBytes] == 0:
		return "@" + strings.TrimRight(string(data[familyBytes+1:]), "\x00")
	}
	name, _, _ := strings.Cut(string(data[familyBytes:]), "\x00")
	return name
}

// parseFlock parses a struct flock: type, whence, start and length. Only a range that is counted from the start
// of the file can be known.
func parseFlock(data []byte) (lock observe.Lock, known bool) {
	const writeLock = 1
	order := binary.NativeEndian
	lock = observe.Lock{Write: order.Uint16(data) == writeLock, Start: int64(order.Uint64(data[8:])), End: math.MaxInt64}
	length := int64(order.Uint64(data[16:]))
	if length > 0 {
		lock.End = lock.Start + length - 1
	}
	return lock, order.Uint16(data[2:]) == 0 && length >= 0
}

// parseSemOps returns the operation of a semop call that is likeliest to block: the first that takes, or else the first
// that waits for 0.
func parseSemOps(data []byte) (op observe.SemOp, blocks bool) {
	const undo = 0x1000
	order := binary.NativeEndian
	for ; len(data) >= semOpBytes; data = data[semOpBytes:] {
		if change := int16(order.Uint16(data[2:])); change <= 0 && !blocks || change < 0 && op.ForZero {
			op.Number, op.ForZero, blocks = order.Uint16(data), change == 0, true
		}
		op.Undo = op.Undo || order.Uint16(data[4:])&undo != 0
	}
	return op, blocks
}

// parseTime parses whole seconds and a fraction. A time too far off to count stands at the longest that can be.
func parseTime(data []byte, unit time.Duration) (value time.Duration, known bool) {
	seconds, fraction := binary.NativeEndian.Uint64(data), binary.NativeEndian.Uint64(data[8:])
	if fraction >= uint64(time.Second/unit) {
		return 0, false
	}
	return time.Duration(min(seconds, uint64(math.MaxInt64/time.Second)-1))*time.Second + time.Duration(fraction)*unit, true
}
