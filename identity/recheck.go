package identity

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

// snapshot is the identity of a process at one moment.
type snapshot struct {
	bootID    string
	stat      procfile.Stat
	uid       uint32
	spaceGone bool // the address space that was held has been torn down
}

// Recheck reads the identity again and records the reading identity.recheck. If thread is not nil,
// that thread is part of the identity.
func (p *Pin) Recheck(ctx context.Context, thread *observe.Thread) {
	started := time.Now()
	space, tid, ticks := p.AddressSpace, 0, uint64(0)
	if thread != nil {
		tid, ticks = thread.TID, thread.StartTicks
	}
	now, err := inDir(ctx, p, func(dir procfile.Dir) (snapshot, error) {
		now, err := takeSnapshot(dir, p.Process.PID, space)
		if err == nil && tid != 0 {
			err = sameThread(dir, tid, ticks)
		}
		return now, err
	})
	reading := observe.Reading{ID: observe.Recheck, Source: p.path("stat"), Duration: time.Since(started)}
	switch {
	case err == nil:
		reading.Outcome = compare(snapshot{bootID: p.bootID, stat: p.stat, uid: p.Process.UID}, now)
		reading.Artifact = fmt.Appendf(nil, "boot_id %s\nstart_ticks %d\nuid %d\n", now.bootID, now.stat.StartTicks, now.uid)
	case procfile.Gone(err) && p.Process.Zombie:
		reading.Outcome, reading.Artifact = observe.Empty("reaped"), []byte{}
	case errors.Is(err, unix.ENOENT) && p.alive():
		reading.Outcome = observe.OutcomeOf(errHidden())
	case procfile.Gone(err):
		reading.Outcome = race(observe.ReasonExited, "the process exited during the collection")
	default:
		reading.Outcome = observe.OutcomeOf(err)
	}
	p.Process.Raced = reading.Status == evidence.StatusIdentityRace
	p.Process.Readings.Put(reading)
}

func takeSnapshot(dir procfile.Dir, pid int, space *os.File) (now snapshot, err error) {
	if now.bootID, err = readBootID(); err != nil {
		return now, observe.OutcomeOf(err) // whatever this is, it is not an exit
	}
	data, err := dir.Read("status", nil, procfile.StatusLimit)
	if err != nil {
		return now, err
	}
	status, err := procfile.ParseStatus(data)
	if err != nil {
		return now, err
	}
	now.uid = status.UID
	// The first thread's file has all that is compared, and does not add up the times of every thread.
	if now.stat, err = readStat(dir, "task/"+strconv.Itoa(pid)+"/stat"); err != nil || space == nil {
		return now, err
	}
	// pagemap_read returns 0 if the address space has no user left. Only then does it refuse a
	// misaligned length, and only after that does it take mmap_lock (fs/proc/task_mmu.c).
	_, err = withFD(space, func(fd int) (int, error) { return unix.Pread(fd, make([]byte, 1), 0) })
	now.spaceGone = err == nil
	return now, nil
}

func readStat(dir procfile.Dir, name string) (procfile.Stat, error) {
	data, err := dir.Read(name, nil, 4096)
	if err != nil {
		return procfile.Stat{}, err
	}
	return procfile.ParseStat(data)
}

func sameThread(dir procfile.Dir, tid int, ticks uint64) error {
	stat, err := readStat(dir, "task/"+strconv.Itoa(tid)+"/stat")
	if procfile.Gone(err) || err == nil && stat.StartTicks != ticks {
		return race(observe.ReasonExited, "the thread exited during the collection")
	}
	return err
}

// ThreadStartTicks returns when a thread of the process started. The error is ErrNoProcess if the
// process has no such thread.
func (p *Pin) ThreadStartTicks(ctx context.Context, tid int) (uint64, error) {
	stat, err := inDir(ctx, p, func(dir procfile.Dir) (procfile.Stat, error) {
		return readStat(dir, "task/"+strconv.Itoa(tid)+"/stat")
	})
	if procfile.Gone(err) {
		return 0, fmt.Errorf("%w: %d is not a thread of process %d", ErrNoProcess, tid, p.Process.PID)
	}
	return stat.StartTicks, err
}

// alive reports whether the pidfd proves that the process has not exited.
func (p *Pin) alive() bool {
	if p.pidfd == nil {
		return false
	}
	ready, err := withFD(p.pidfd, func(fd int) (int, error) {
		return unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
	})
	return err == nil && ready == 0
}

func race(reason, detail string) observe.Outcome {
	return observe.Fail(evidence.StatusIdentityRace, reason, detail)
}

func compare(then, now snapshot) observe.Outcome {
	// The first thread of a living process may exit, which empties its image fields.
	leaderLeft := now.stat.State == 'Z' || now.stat.Image == [3]uint64{} && now.stat.Threads > 1
	switch {
	case now.bootID != then.bootID:
		return race("boot_id_changed", "the boot ID changed during the collection")
	case exited(then.stat):
		return observe.OK
	case exited(now.stat):
		return race(observe.ReasonExited, "the process exited during the collection")
	case now.stat.StartTicks != then.stat.StartTicks:
		return race("start_ticks_changed", "the PID now belongs to another process")
	case now.uid != then.uid:
		return race("uid_changed", fmt.Sprintf("the process changed its UID from %d to %d during the collection", then.uid, now.uid))
	case now.stat.Flags&procfile.FlagKernel != 0:
		return observe.OK
	case now.stat.Image == [3]uint64{} && then.stat.Image != now.stat.Image && !leaderLeft:
		return race(observe.ReasonExited, "the process began to exit or exec during the collection")
	case now.spaceGone,
		now.stat.Image != then.stat.Image && !leaderLeft,
		(now.stat.Flags^then.stat.Flags)&procfile.FlagForkNoExec != 0:
		return race("exec", "the process ran exec during the collection")
	}
	return observe.OK
}
