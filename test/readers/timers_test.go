package readers

import (
	"maps"
	"os"
	"os/exec"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/test/lab"
)

func TestTimers(t *testing.T) {
	lab.NeedRoot(t, "eBPF")
	want := map[int]observe.SocketTimeouts{40: {Receive: true}, 41: {Send: true}, 42: {}}
	type state struct{ alarm, hidden bool }
	for kind, timer := range map[string]state{
		"alarm": {alarm: true}, "cancelled": {}, "posix": {alarm: true}, "posix crowd": {hidden: true},
		"posix cpu": {}, "posix usr1": {}, "posix unset": {}, "posix cancelled": {}, "posix expired": {},
	} {
		r := newRig(t)
		target := r.pin(start(t, "", "timers", kind))
		r.read(target, observe.Need{Surface: observe.TimersID, IDs: []uint64{0, 40, 41, 43, 1 << 20}})
		r.read(target, observe.Need{Surface: observe.TimersID, IDs: []uint64{42}})
		facts := factsOf[evidence.TimersFacts](target.Readings.Find(observe.TimersID))
		if got := target.Timers; (state{got.Alarm, got.Hidden}) != timer || !maps.Equal(got.Sockets, want) ||
			(state{facts.Alarm, facts.Hidden}) != timer || len(facts.Sockets) != len(want) {
			t.Errorf("%s: got %+v, facts %+v", kind, got, facts)
		}
	}
}

func TestTimersWithoutEBPF(t *testing.T) {
	// The root of a user namespace may read its own processes, and may not load eBPF.
	if !again(t, func(args ...string) *exec.Cmd {
		return exec.Command(lab.NeedTool(t, "unshare"), append([]string{"--map-root-user", os.Args[0]}, args...)...)
	}) {
		return
	}
	for kind, hidden := range map[string]bool{"posix": true, "posix unset": true, "cancelled": false} {
		r := newRig(t)
		target := r.pin(start(t, "", "timers", kind))
		r.Read(r.ctx, r.world, target, observe.Need{Surface: observe.TimersID})
		if got := target.Timers; got.Alarm || got.Hidden != hidden {
			t.Errorf("%s: got %+v", kind, got)
		}
	}
}
