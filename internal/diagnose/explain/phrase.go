package explain

import (
	"cmp"
	"maps"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/diagnose/kinds"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
)

// A phrase is the words for one wait, as raw text.
type phrase struct {
	// A line of the chain reads: action, resource, relation, holders. What follows a comma in the action comes
	// after the resource: "write pipe:[7], pipe is full, read by 799".
	action, resource, relation string
	// one and many say what one holder does, and what several do.
	one, many string
	// cause stands for the holders where there are none: "its cgroup is frozen".
	cause string
	// falsifier is what would show the wait to be wrongly inferred.
	falsifier string
	// probe is the command that would decide a wait that may be rest, and shows is what it would show.
	probe, shows string
	steps        []string
}

// words has the words for each situation. One that is missing gets general ones.
var words = map[kinds.Situation]func(*kinds.Wait) phrase{}

func init() {
	for _, family := range []map[kinds.Situation]func(*kinds.Wait) phrase{kernelWords, lockWords, streamWords, serverWords, restWords, taskWords} {
		maps.Copy(words, family)
	}
}

func phraseOf(w *kinds.Wait) phrase {
	var p phrase
	if say := words[w.Situation]; say != nil {
		p = say(w)
	}
	p.action, p.resource = cmp.Or(p.action, doing(w)), cmp.Or(p.resource, object(w, strings.ReplaceAll(string(w.Situation), "_", " ")))
	p.relation, p.cause = cmp.Or(p.relation, "waits for"), cmp.Or(p.cause, "it waits for "+p.resource)
	if w.Task != nil && len(w.Task.Frames) > 0 {
		p.action = where(w) + " " + p.action
	}
	if p.one == "" {
		p.one, p.many = "has "+p.resource, "have "+p.resource
	}
	if w.Basis == graph.Stated {
		p.falsifier = ""
	} else {
		p.falsifier = cmp.Or(doubts[w.Doubt], p.falsifier, "A later collection shows the thread in another wait.")
	}
	return p
}

var doubts = map[kinds.Doubt]string{
	kinds.DoubtWoke:         "The thread has left this wait: it woke, and is taken to have met a timeout or a signal.",
	kinds.DoubtResent:       "The server answers, though slowly: the thread woke, and is taken to have sent its request again.",
	kinds.DoubtMount:        "The thread stays blocked while other files on that mount can be read.",
	kinds.DoubtMounts:       "The thread stays blocked while each of these mounts answers.",
	kinds.DoubtFUSEServer:   "The process serves another FUSE mount than this one.",
	kinds.DoubtCoreHandler:  "The dump stays unfinished after that program has exited.",
	kinds.DoubtLockMapped:   "The lock stays after the process has unmapped the file.",
	kinds.DoubtLockTaker:    "The process does not have the file open: it passed the lock on, or its PID was reused.",
	kinds.DoubtLockFile:     "The thread's lock request is for another file than its descriptor's.",
	kinds.DoubtLockRange:    "The thread's request is for a range that these processes do not hold.",
	kinds.DoubtOnlyPipe:     "The thread waits on a FIFO, not on the process's one pipe.",
	kinds.DoubtFIFOMount:    "The two FIFOs, which have one name and inode number, are on different filesystems.",
	kinds.DoubtListenerName: "The path leads to another socket than the listener of that name.",
	kinds.DoubtListeners:    "The connection is in the queue of none of these listeners.",
	kinds.DoubtSharers:      "None of these processes is the one that serves the socket.",
	kinds.DoubtCandidates:   "None of these tasks has taken the lock.",
	kinds.DoubtTerminal:     "The two sides belong to terminals of different containers, which have one name.",
}

// doing names what a thread was doing when it blocked.
func doing(w *kinds.Wait) string {
	switch {
	case w.Call != "":
		return w.Call
	case w.PageFault:
		return "page fault"
	case w.Frame != "":
		return "in " + w.Frame
	}
	return "waiting"
}

// object names what a wait is on. Descriptors 0 to 2 go by their names.
func object(w *kinds.Wait, otherwise string) string {
	name := cmp.Or(w.Object, otherwise)
	if streams := []string{"stdin", "stdout", "stderr"}; w.FD >= 0 && w.FD < len(streams) {
		return streams[w.FD] + " (" + name + ")"
	}
	return name
}

func errorWords(err syscall.Errno) string { return unix.ErrnoName(err) + " (" + err.Error() + ")" }
