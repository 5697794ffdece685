package generated

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Running is a plan with its live processes. Use it in a PID namespace that ends with the caller: the
// programs set no alarm of their own, as an armed timer would change the truth.
type Running struct {
	*Plan
	roots []*exec.Cmd
	pids  map[*process]int
}

// NewRunning returns a plan's processes before their start. Close must follow, even if Start fails.
func NewRunning(p *Plan) *Running { return &Running{Plan: p, pids: map[*process]int{}} }

// Start runs the programs that Build made, and returns once they are in their planned state: every thread has made
// the mark before its last step, and has then been seen asleep, stopped or spinning.
func (r *Running) Start() error {
	log, err := os.OpenFile(r.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	for _, proc := range r.processes {
		if proc.child {
			continue
		}
		cmd := exec.Command(proc.path, proc.entry)
		cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = r.dir(), []string{"PATH=/usr/bin:/bin"}, log, log
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		if err := cmd.Start(); err != nil {
			return err
		}
		r.roots = append(r.roots, cmd)
	}
	for _, proc := range r.processes {
		if proc.stopped != "" {
			if err := r.stop(proc); err != nil {
				return err
			}
		}
	}
	for _, proc := range r.processes {
		if err := r.awaitMarks(proc); err != nil {
			return err
		}
	}
	for _, proc := range r.processes {
		if proc.stopped == "" && !proc.exits {
			if err := r.awaitLastSteps(proc); err != nil {
				return err
			}
		}
	}
	return nil
}

// Target returns the PID to collect.
func (r *Running) Target() int { return r.pids[r.target] }

func (r *Running) String() string { return r.Title() + "\n" + r.describe(r.pids) }

// Check returns an error if a program has left its plan: a step failed, a wait ended, or a process is gone.
func (r *Running) Check() error {
	log, err := os.ReadFile(r.logPath())
	if err != nil {
		return err
	}
	if len(log) > 0 {
		return fmt.Errorf("a program left its plan: %.2000q", log)
	}
	for proc, pid := range r.pids {
		state, _ := readStat(fmt.Sprintf("/proc/%d/stat", pid))
		if gone := state == "" || state == "Z"; gone && !proc.exits {
			return fmt.Errorf("process %d has ended", pid)
		}
	}
	return nil
}

// Close ends the programs, and removes their files.
func (r *Running) Close() {
	for _, cmd := range r.roots {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
	}
	for proc, pid := range r.pids {
		if proc.child && !proc.exits { // it may have left its parent's session
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
	for _, cmd := range r.roots {
		_ = cmd.Wait()
	}
	_ = os.RemoveAll(r.dir())
}

func (r *Running) logPath() string { return filepath.Join(r.dir(), "log") }

func (r *Running) until(what string, holds func() bool) error {
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(15 * time.Millisecond) {
		if err := r.Check(); err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("gave up waiting until %s", what)
		}
	}
	return nil
}

func (r *Running) awaitMarks(proc *process) error {
	for _, mark := range proc.marks {
		err := r.until(proc.path+" makes "+mark, func() bool {
			link, _ := os.Readlink(mark)
			pid, err := strconv.Atoi(link)
			if err == nil {
				r.pids[proc] = pid
			}
			return err == nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// awaitLastSteps follows the marks. Each thread has only its last step left, so one that sleeps is in that step.
func (r *Running) awaitLastSteps(proc *process) error {
	pid := r.pids[proc]
	if !proc.spins {
		return r.until(proc.path+" sleeps", func() bool { return allThreads(pid, "S") })
	}
	stat := fmt.Sprintf("/proc/%d/stat", pid)
	_, before := readStat(stat)
	return r.until(proc.path+" spins", func() bool {
		_, ticks := readStat(stat)
		return ticks >= before+5
	})
}

func (r *Running) stop(proc *process) error {
	if err := r.awaitMarks(proc); err != nil {
		return err
	}
	if err := r.awaitLastSteps(proc); err != nil {
		return err
	}
	if err := syscall.Kill(r.pids[proc], syscall.SIGSTOP); err != nil {
		return err
	}
	if err := r.until(proc.path+" stops", func() bool { return allThreads(r.pids[proc], "T") }); err != nil {
		return err
	}
	return os.Symlink("stopped", proc.stopped)
}

func allThreads(pid int, state string) bool {
	stats, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", pid))
	for _, stat := range stats {
		if is, _ := readStat(stat); is != state {
			return false
		}
	}
	return len(stats) > 0
}

// readStat returns the state and the user CPU time of a task, or no state if it has gone.
func readStat(path string) (state string, userTicks int) {
	data, _ := os.ReadFile(path)
	fields := strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:]))
	if len(fields) < 12 {
		return "", 0
	}
	userTicks, _ = strconv.Atoi(fields[11])
	return fields[0], userTicks
}
