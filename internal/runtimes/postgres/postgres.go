// Package postgres reads from the shared memory of PostgreSQL 12 to 18 what a backend waits for, and which backends
// block it. It needs no login.
package postgres

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/native/memory"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/runtimes"
)

// layout holds the size of PGPROC, and the offsets in it that change with the version.
type layout struct{ size, pid, waitLock, waitMode, waitEvent, groupLeader uint64 }

var layouts = map[int]layout{
	12: {848, 52, 96, 112, 676, 808},
	13: {856, 52, 96, 112, 684, 816},
	14: {880, 64, 112, 128, 712, 840},
	15: {880, 64, 112, 128, 712, 840},
	16: {880, 64, 112, 128, 712, 840},
	17: {888, 60, 112, 128, 712, 848},
	18: {832, 60, 112, 128, 712, 792},
}

// Reader reads the processes of a PostgreSQL server.
type Reader struct{}

// Name implements runtimes.Reader.
func (Reader) Name() string { return "PostgreSQL" }

// Suspects goes by the name of the program, or by the stacks where it has another.
func (Reader) Suspects(p *observe.Process) bool {
	name := runtimes.FileName(observe.Mapping{Path: p.ExePath})
	return name == "postgres" || name == "postmaster" ||
		runtimes.HasFrame(p, func(f evidence.Frame) bool { return f.Function == "PostmasterMain" })
}

// Opens implements runtimes.DataReader. A backend has mapped only those pages of the shared memory that it has used.
func (Reader) Opens(m observe.Mapping) bool { return isShared(m) }

func isShared(m observe.Mapping) bool {
	return strings.HasPrefix(m.Path, "/dev/zero") || strings.HasPrefix(m.Path, "/SYSV") || strings.HasPrefix(m.Path, "/anon_hugepage")
}

// server holds the addresses of the globals of one process.
type server struct {
	layout
	major   int
	version string

	procGlobal, myProc, myPort, myStart, typeNames uint64
	myEntry, myWaitEvent                           uint64 // 0 before version 14
	bss                                            span
	// timeouts are the settings that end an idle transaction, and then those that end a statement.
	timeouts [4]uint64
}

type span struct{ start, end uint64 }

// Attach implements runtimes.Reader.
func (Reader) Attach(t *runtimes.Target) (runtimes.Instance, error) {
	exe, err := t.Executable()
	if err != nil {
		return nil, err
	}
	s := &server{}
	globals := map[string]*uint64{
		"ProcGlobal": &s.procGlobal, "MyProc": &s.myProc, "MyProcPort": &s.myPort, "MyStartTimestamp": &s.myStart,
		"MyBEEntry": &s.myEntry, "my_wait_event_info": &s.myWaitEvent, "LockTagTypeNames": &s.typeNames,
		"IdleInTransactionSessionTimeout": &s.timeouts[0], "StatementTimeout": &s.timeouts[1], "LockTimeout": &s.timeouts[2],
		"TransactionTimeout": &s.timeouts[3],
	}
	found, err := exe.Exported(func(name []byte) bool { return globals[string(name)] != nil })
	if err != nil {
		return nil, err
	}
	for name, addr := range found {
		*globals[name] = addr
	}
	if s.procGlobal == 0 || s.myProc == 0 {
		return nil, runtimes.ErrAbsent
	}
	if s.version, s.major, err = findVersion(exe); err != nil {
		return nil, err
	}
	if s.layout = layouts[s.major]; s.size == 0 {
		return nil, runtimes.Unsupported{Version: s.version, Why: "only PostgreSQL 12 to 18 is known"}
	}
	// .bss has no content in the file. It follows .data, and holds the globals that begin as zero.
	const bssSearched = 1 << 20
	data, size, _ := exe.SectionAt(".data")
	s.bss = span{(data + size) &^ 7, data + size + bssSearched}
	return s, nil
}

// findVersion finds the text that the function version() returns.
func findVersion(exe *runtimes.Module) (version string, major int, err error) {
	const searched, longest = 32 << 20, 64
	text, err := exe.Section(".rodata")
	if err != nil {
		return "", 0, err
	}
	pattern, version := regexp.MustCompile(`^PostgreSQL ((\d\d?)(?:\.\d+|beta\d|rc\d|devel)+) `), "unknown"
	err = text.First(searched).Stream(func(off uint64, piece []byte) bool {
		for at := 0; major == 0; at++ {
			// The text may go on in the next piece, so only its first letter is looked for in this one.
			i := bytes.IndexByte(piece[at:], 'P')
			if i < 0 {
				break
			}
			if at += i; at+1 < len(piece) && piece[at+1] != 'o' {
				continue
			}
			candidate, _ := text.String(off+uint64(at), longest)
			if parts := pattern.FindStringSubmatch(candidate); parts != nil {
				version = parts[1]
				major, _ = strconv.Atoi(parts[2]) // it is one or two digits
			}
		}
		return major == 0
	})
	return version, major, err
}

// reading is one look at a process.
type reading struct {
	*server
	target   *runtimes.Target
	mem      *memory.View
	shared   span
	allProcs uint64
}

func (r *reading) inShared(addr uint64) bool {
	return r.shared.start <= addr && addr < r.shared.end && addr%8 == 0
}

// isProc reports whether an address is that of a PGPROC.
func (r *reading) isProc(addr uint64) bool {
	return r.inShared(addr) && addr >= r.allProcs && (addr-r.allProcs)%r.size == 0
}

// Read implements runtimes.Instance.
func (s *server) Read(t *runtimes.Target) (observe.Runtime, error) {
	r := &reading{server: s, target: t, mem: memory.NewView(t.Memory)}
	found := observe.Runtime{Name: "PostgreSQL", Version: s.version}
	thread := t.ThreadsByNSTID()[t.PID]
	if thread == nil {
		return found, nil
	}
	task := observe.Task{ID: 1, TID: thread.TID, OwnsThread: true, Main: true, Wait: observe.TaskWait{State: observe.TaskInThread}}
	// The postmaster has no PGPROC, and takes no locks.
	if proc := r.mem.U64(s.myProc); proc != 0 {
		if err := r.validate(proc); err != nil {
			return found, err
		}
		session := r.session()
		task.Remark, task.Client, task.HasClient = session.remark, session.client, session.hasClient
		if task.Wait = r.waitOf(proc, thread); task.Wait.Turn != 0 {
			task.Wait.Turn = task.Wait.Turn ^ session.began | 1
		}
	}
	// It leaves its alarm armed after the reason for that has gone.
	isSet := func(setting uint64) bool { return setting != 0 && r.mem.I32(setting) != 0 }
	task.Wait.Timed = task.Wait.State == observe.TaskLocked && slices.ContainsFunc(s.timeouts[1:], isSet)
	found.NoDeadline = s.timeouts[0] != 0 && !slices.ContainsFunc(s.timeouts[:], isSet)
	found.Tasks, found.Covers = []observe.Task{task}, true
	return found, r.mem.Err()
}

// validate refuses a build in which PGPROC is not as its version has it.
func (r *reading) validate(proc uint64) error {
	if m, mapped := observe.MappingAt(r.target.Maps, proc); mapped && isShared(m) {
		r.shared = span{m.Start, m.End}
	}
	r.allProcs = r.mem.U64(r.mem.U64(r.procGlobal))
	sound := r.isProc(proc) && r.mem.I32(proc+r.pid) == r.target.PID &&
		(r.myWaitEvent == 0 || r.mem.U64(r.myWaitEvent) == proc+r.waitEvent)
	if sound || r.mem.Err() != nil {
		return r.mem.Err()
	}
	return runtimes.Unsupported{Version: r.version, Why: "this build lays out PGPROC in another way"}
}
