package capture

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec" //nolint:depguard // it runs the user's own command, which reads no target and needs no slot of the budget
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/incident"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/redact"
)

const (
	// lingering is how long the output may stay open after the command has ended, as when it started a daemon.
	lingering = time.Second
	// dying is how long a killed command may take to go.
	dying = 3 * time.Second
)

// Command runs a program without a shell and without input, and keeps what it prints on both of its outputs. Any exit
// code but 0 and those in alsoOK is a failure. At the deadline its whole process group is killed.
func Command(ctx context.Context, argv []string, limit time.Duration, alsoOK []int) (*incident.Reading, error) {
	words, _ := redact.Arguments(argv)
	r := &incident.Reading{From: "command", Name: nameOf(argv[0]), Source: strings.Join(words, " "), Status: evidence.StatusOK, Deadline: limit}
	out, started, done := newBuffer(), make(chan int, 1), make(chan error, 1)
	began := time.Now()
	// Even the start can hang, if the program is on a dead mount.
	go func() {
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Stdout, cmd.Stderr, cmd.WaitDelay = out, out, lingering
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
		if err := cmd.Start(); err != nil {
			done <- err
			return
		}
		started <- cmd.Process.Pid
		done <- cmd.Wait()
	}()
	select {
	case err := <-done:
		judge(r, err, alsoOK)
	case <-out.full:
		kill(r, started, done)
	case <-time.After(limit):
		fail(r, evidence.StatusTimeout, "deadline", fmt.Sprintf("it did not end within %v", limit))
		kill(r, started, done)
	case <-ctx.Done():
		kill(r, started, done)
		return nil, fmt.Errorf("interrupted while running %s", r.Source)
	}
	r.Content, r.Took = out.bytes(), time.Since(began)
	return r, nil
}

func judge(r *incident.Reading, err error, alsoOK []int) {
	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		r.ExitCode = new(0)
	case exited && exit.Exited():
		if r.ExitCode = new(exit.ExitCode()); !slices.Contains(alsoOK, *r.ExitCode) {
			fail(r, evidence.StatusIOError, "exit_"+strconv.Itoa(*r.ExitCode), fmt.Sprint("it exited with ", *r.ExitCode))
		}
	case exited:
		fail(r, evidence.StatusIOError, "signal", "it was ended by a "+exit.String())
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, fs.ErrNotExist):
		fail(r, evidence.StatusNotFound, "no_such_program", "there is no such program")
	case errors.Is(err, fs.ErrPermission):
		fail(r, evidence.StatusPermissionDenied, "denied", "the program may not be run")
	default:
		fail(r, evidence.StatusIOError, "not_started", redact.Text(err.Error()))
	}
}

// kill ends the command and what it started, and records one that does not go.
func kill(r *incident.Reading, started <-chan int, done <-chan error) {
	late := time.After(dying)
	select {
	case pid := <-started:
		_ = syscall.Kill(-pid, syscall.SIGKILL) // the group may have ended by itself
		select {
		case <-done:
		case <-late:
			fail(r, evidence.StatusUnreapedHelper, "unreaped", fmt.Sprintf("it was killed, and PID %d is still there", pid))
			r.Leak = &evidence.LeakedHelper{PID: pid, StartTicks: startTicks(pid), Signal: "SIGKILL", At: time.Now()}
		}
	case <-late:
	}
}

func startTicks(pid int) uint64 {
	data, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat") // without it the ticks are 0
	stat, _ := procfile.ParseStat(data)
	return stat.StartTicks
}
