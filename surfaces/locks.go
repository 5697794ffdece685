package surfaces

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

type locksFacts struct {
	Held    int `json:"held"`
	Waiting int `json:"waiting"`
}

const locksPath = "/proc/locks"

var locksSource = source{
	id: observe.Locks, from: locksPath, jobs: []helper.Servable{locksJob}, whyEmpty: "no_lock_held",
	read: func(rd *read) observe.Outcome {
		outcome := run(rd, locksJob, helper.Call[bool, []byte]{Each: func(data []byte) { rd.out.Artifact = data }}).Outcome
		locks, err := parseLines(rd.out.Artifact, parseLock)
		var facts locksFacts
		for _, lock := range locks {
			if lock.Waiting {
				facts.Waiting++
			} else {
				facts.Held++
			}
		}
		rd.world.Locks = locks
		observe.SetFacts(&rd.out, facts)
		return worse(outcome, observe.OutcomeOf(err))
	},
}

var locksJob = helper.Job[bool, []byte]{Name: "locks", Run: func(_ bool, out *helper.Stream[[]byte]) error {
	const limit = 4 << 20
	data, err := procfile.Root.ReadWatched(locksPath, nil, limit, func() { out.Begin(helper.Step{Path: locksPath}) })
	switch {
	case errors.Is(err, procfile.ErrTooLong):
		err = truncated(fmt.Sprintf("only the first %d KiB were read", limit>>10))
	case err != nil:
		return err
	default: // this helper may open the target's binaries next
		hostLeases = leases{held: leasesIn(data), readAt: time.Now()}
	}
	out.Send(data)
	return err
}}

// parseLock parses a row of /proc/locks (fs/locks.c):
//
//	1: -> POSIX  ADVISORY  WRITE 812 08:01:1234 0 EOF
//
// The arrow marks a waiter. One that breaks a lease has "<none>:0" for its file.
func parseLock(line string) (observe.Lock, error) {
	fields := strings.Fields(line)
	var lock observe.Lock
	if len(fields) > 1 && fields[1] == "->" {
		lock.Waiting, fields = true, append(fields[:1], fields[2:]...)
	}
	if len(fields) != 8 {
		return lock, errors.New("a lock has other than 8 fields")
	}
	var n numbers
	lock.Group, lock.Class, lock.PID = n.int(strings.TrimSuffix(fields[0], ":")), fields[1], n.int(fields[4])
	lock.Write = fields[3] == "WRITE" || fields[3] == "RW"
	if file := strings.Split(fields[5], ":"); len(file) == 3 {
		lock.Device, lock.Inode = n.hexDevice(file[0], file[1]), n.uint(file[2], 10)
	}
	lock.Start, lock.End = int64(n.int(fields[6])), math.MaxInt64
	if fields[7] != "EOF" {
		lock.End = int64(n.int(fields[7]))
	}
	return lock, n.err
}
