// Package surfaces holds the sources of evidence: for each, what to read, which lock it can wait
// on, and a pure parser. The reads run in helpers, and their results land in observe's types.
//
// It serves the collector. It may import helper, identity and the internal readers, and never
// diagnose or collector.
package surfaces

import (
	"context"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/identity"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
)

// Reader reads the surfaces of one collection. It is not safe for concurrent use.
type Reader struct {
	// FullCommandLines takes only the known forms of secrets out of command lines.
	FullCommandLines bool

	session *helper.Session
	host    identity.Host
	program *Program
	// doing is told of each surface as its read starts.
	doing func(surface string)

	stacks       map[string]*evidence.Stack // so that equal stacks share a pointer
	stackBytes   int
	cgroupMounts []observe.Mount
	// upcoming is the targets whose files will be wanted next.
	upcoming []*Target
	// sockets has what was just read for several targets at once.
	sockets *foundSockets
	shared  sharedFiles
	// begun has the files that a helper was told to begin on, and when, until they have been read.
	begun map[begunFile]time.Duration
}

// NewReader returns a reader that runs its reads in a session.
func NewReader(session *helper.Session, host identity.Host, program *Program, doing func(string)) *Reader {
	return &Reader{session: session, host: host, program: program, doing: doing, stacks: map[string]*evidence.Stack{}, begun: map[begunFile]time.Duration{}}
}

// lock is a set of the target's locks that a read can wait on.
type lock uint8

const (
	execLock lock = 1 << iota
	mmapLock
)

// Target is a pinned process that is being read.
type Target struct {
	*observe.Process
	pin     *identity.Pin
	subject evidence.Subject
	// live is the directory that has the memory, descriptors and mounts: the pin's own, unless the
	// first thread has exited.
	live    *os.File
	stalled map[lock]string // the read that stalled on each lock
	state   threadState
	// trueMounts are its mounts before their paths were redacted. They must not leave this package.
	trueMounts []observe.Mount
	// binaries is how its files are opened, once its user stacks have been read.
	binaries *binaries
	// scansHeap says that the analysis has asked for a scan of its heap.
	scansHeap bool
	// TID, if set, is the one thread that the bundle is about. The others are read only to follow its wait.
	TID int
	// Quick says that no verdict will rest on its runtime, which is then read only once.
	Quick bool
	// Kept says that it will be read again and again, so its files stay open with those of the other kept targets.
	Kept bool
	// Stacks says what the read of its user stacks may use.
	Stacks StackOptions
}

// Target prepares a pin for reading. Closing the target closes the pin.
func (r *Reader) Target(ctx context.Context, pin *identity.Pin) *Target {
	t := &Target{Process: pin.Process, pin: pin, subject: pin.Subject(r.host), live: pin.Dir, stalled: map[lock]string{}}
	if t.Leaderless {
		// Without a live thread the reads go to the leader, and each says what it found.
		if live, err := pin.OpenLive(ctx); err == nil {
			t.live = live
		}
	}
	return t
}

// Pin returns the pin that the target was made from.
func (t *Target) Pin() *identity.Pin { return t.pin }

// Close lets go of the process.
func (t *Target) Close() {
	if t.binaries != nil {
		t.binaries.dropSamples()
	}
	if t.live != t.pin.Dir {
		_ = t.live.Close()
	}
	t.pin.Close()
}

func (t *Target) path(name string) string { return "/proc/" + strconv.Itoa(t.PID) + "/" + name }

// behind returns the outcome of a read that would only queue up behind one that stalled.
func (t *Target) behind(needs lock) (observe.Outcome, bool) {
	for _, one := range []lock{execLock, mmapLock} {
		if first, stalled := t.stalled[one]; stalled && needs&one != 0 {
			return observe.Behind(first), true
		}
	}
	return observe.OK, false
}

// noteStall blames a stall on the last lock that the read needed, as the reads come in that order.
func (t *Target) noteStall(needs lock, surface string, outcome observe.Outcome) {
	if needs&mmapLock != 0 {
		needs = mmapLock
	}
	if outcome.Stalled() && needs != 0 {
		t.stalled[needs] = surface
	}
}

// noUserSide returns why the process has no memory and no descriptors, if that is so.
func (t *Target) noUserSide() (reason string, none bool) {
	switch {
	case t.Kernel:
		return observe.ReasonKernelThread, true
	case t.Zombie:
		return observe.ReasonZombie, true
	}
	return "", false
}

// ask runs a job about a target, or about the host if t is nil. The job's first file is the target's
// live directory unless the call brings its own.
func ask[Req, Rec any](ctx context.Context, r *Reader, t *Target, needs lock, job helper.Job[Req, Rec], call helper.Call[Req, Rec]) helper.Result {
	call.Target = r.host.Subject
	if t != nil {
		if outcome, blocked := t.behind(needs); blocked {
			return helper.Result{Outcome: outcome}
		}
		if call.Target = t.subject; call.Files == nil {
			call.Files = []*os.File{t.live}
		}
	}
	r.doing(call.Surface)
	result := job.Do(ctx, r.session, call)
	if t != nil {
		t.noteStall(needs, call.Surface, result.Outcome)
	}
	return result
}

// stopwatch starts a reading, and returns the function that ends it with an outcome.
func stopwatch(id, source string) func(observe.Outcome) observe.Reading {
	started := time.Now()
	return func(outcome observe.Outcome) observe.Reading {
		return observe.Reading{ID: id, Source: source, Outcome: outcome, Duration: time.Since(started)}
	}
}

// attach gives a reading its artifact, if the read gave anything. An empty one says why.
func attach(reading *observe.Reading, data []byte, whyEmpty string) {
	if len(data) > 0 || reading.Usable() {
		if reading.Artifact = data; data == nil {
			reading.Artifact = []byte{}
		}
	}
	if len(data) == 0 && reading.IsOK() && reading.Reason == "" {
		reading.Reason = whyEmpty
	}
}

// worse returns the outcome whose status the contract ranks worse, or a if they are equal.
func worse(a, b observe.Outcome) observe.Outcome {
	if a.Status == "" || b.Status != "" && evidence.BuiltinContract().Worst(a.Status, b.Status) != a.Status {
		return b
	}
	return a
}

func truncated(detail string) observe.Outcome {
	return observe.Fail(evidence.StatusTruncated, observe.ReasonLimit, detail)
}

// cell writes text from a target as one field of a line in an artifact.
func cell(s string) string {
	return strings.ReplaceAll(strings.ReplaceAll(text.Escape(s), "\n", `\x0a`), "\t", `\x09`)
}
