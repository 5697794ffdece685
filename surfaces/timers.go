package surfaces

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/bpf"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

const (
	maxTimedSockets = 1024
	timersLimit     = 256 << 10
)

type timersRequest struct {
	TID          int // any thread that lives
	FDs          []int
	CatchesAlarm bool
}

var timersSource = source{
	id: observe.TimersID, from: "/proc/PID/timers, eBPF task iterator", userOnly: true, whyEmpty: "no_timer",
	jobs: []helper.Servable{timersJob}, read: readTimers,
}

// readTimers reads whether an alarm is set, and the timeouts of some sockets. It keeps those of an earlier read.
func readTimers(rd *read) observe.Outcome {
	t, request := rd.target, timersRequest{TID: rd.target.PID, CatchesAlarm: rd.target.CatchesAlarm}
	if i := slices.IndexFunc(t.Threads, func(thread observe.Thread) bool { return !thread.Dead() }); i >= 0 {
		request.TID = t.Threads[i].TID
	}
	for _, fd := range rd.need.IDs[:min(len(rd.need.IDs), maxTimedSockets)] {
		request.FDs = append(request.FDs, int(fd))
	}
	timers := observe.Timers{Hidden: t.CatchesAlarm, Sockets: map[int]observe.SocketTimeouts{}}
	maps.Copy(timers.Sockets, t.Timers.Sockets)
	outcome := run(rd, timersJob, helper.Call[timersRequest, observe.Timers]{
		Request: request, Files: []*os.File{t.pin.Dir},
		Each: func(got observe.Timers) {
			timers.Alarm, timers.Hidden = got.Alarm, got.Hidden
			maps.Copy(timers.Sockets, got.Sockets)
		},
	}).Outcome
	if len(rd.need.IDs) > maxTimedSockets {
		outcome = worse(outcome, truncated(fmt.Sprintf("the timeouts of only %d sockets were read", maxTimedSockets)))
	}
	t.Timers = timers

	facts := evidence.TimersFacts{Alarm: timers.Alarm, Hidden: timers.Hidden}
	if timers.Alarm {
		rd.out.Artifact = []byte("SIGALRM is on its way\n")
	}
	for _, fd := range slices.Sorted(maps.Keys(timers.Sockets)) {
		set := timers.Sockets[fd]
		facts.Sockets = append(facts.Sockets, evidence.SocketTimeouts{FD: fd, Receive: set.Receive, Send: set.Send})
		rd.out.Artifact = fmt.Appendf(rd.out.Artifact, "%d\tSO_RCVTIMEO=%t SO_SNDTIMEO=%t\n", fd, set.Receive, set.Send)
	}
	if outcome.Usable() || timers.Alarm || timers.Hidden {
		observe.SetFacts(&rd.out, facts)
	}
	return outcome
}

var timersJob = helper.Job[timersRequest, observe.Timers]{Name: "timers", Heavy: true, Run: func(req timersRequest, out *helper.Stream[observe.Timers]) error {
	list, listErr := out.Dir(0).Read("timers", nil, timersLimit)
	listed := hasAlarmTimer(list)
	out.Send(observe.Timers{Hidden: listed || req.CatchesAlarm}) // until eBPF says more
	if !procfile.Native() {
		return errForeignProc()
	}
	timers, err := bpf.ReadTimers(req.TID, req.FDs, func() { out.Begin(helper.Step{TID: req.TID}) })
	if err != nil {
		return ebpfOutcome(err)
	}
	// The iterator goes by TID. Only this says that the TID was still the pinned process's.
	if !out.Dir(0).Has("task/" + strconv.Itoa(req.TID)) {
		return observe.Fail(evidence.StatusNotFound, observe.ReasonExited, "the thread exited")
	}
	timers.Hidden = timers.Hidden && !timers.Alarm && (listed || listErr != nil)
	out.Send(timers)
	return nil
}}

// hasAlarmTimer reports whether /proc/PID/timers (fs/proc/base.c) lists a timer that sends SIGALRM. The file does
// not say whether the timer runs. One that counts CPU time cannot end a wait.
func hasAlarmTimer(data []byte) bool {
	alarm := false
	for line := range bytes.Lines(data) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(string(line)), ": "); key {
		case "signal":
			alarm = strings.HasPrefix(value, strconv.Itoa(int(unix.SIGALRM))+"/")
		case "notify":
			alarm = alarm && strings.HasPrefix(value, "signal/")
		case "ClockID":
			clock, err := strconv.Atoi(value)
			if alarm && err == nil && clock >= 0 && clock != unix.CLOCK_PROCESS_CPUTIME_ID && clock != unix.CLOCK_THREAD_CPUTIME_ID {
				return true
			}
		}
	}
	return false
}
