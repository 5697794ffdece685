package surfaces

import (
	"errors"
	"math"
	"strings"

	"github.com/procwitness/procwitness/internal/observe"
)

type locksFacts struct {
	Held    int `json:"held"`
	Waiting int `json:"waiting"`
}

const locksPath, locksLimit = "/proc/locks", 4 << 20

var locksSource = source{
	id: observe.Locks, from: locksPath, whyEmpty: "no_lock_held",
	read: func(rd *read) observe.Outcome {
		outcome := rd.fetchArtifact(0, locksLimit, locksPath)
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
