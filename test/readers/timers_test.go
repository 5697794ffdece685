package readers

import (
	"maps"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/test/lab"
)

func TestTimers(t *testing.T) {
	lab.NeedRoot(t, "eBPF")
	want := map[int]observe.SocketTimeouts{40: {Receive: true}, 41: {Send: true}, 42: {}}
	for kind, alarm := range map[string]bool{"alarm": true, "posix": true, "cancelled": false, "cpu": false} {
		r := newRig(t)
		target := r.pin(start(t, "", "timers", kind))
		r.read(target, observe.Need{Surface: observe.TimersID, IDs: []uint64{0, 40, 41, 43, 1 << 20}})
		r.read(target, observe.Need{Surface: observe.TimersID, IDs: []uint64{42}})
		facts := factsOf[evidence.TimersFacts](target.Readings.Find(observe.TimersID))
		if got := target.Timers; got.Alarm != alarm || !maps.Equal(got.Sockets, want) || facts.Alarm != alarm || len(facts.Sockets) != len(want) {
			t.Errorf("%s: got %+v, facts %+v", kind, got, facts)
		}
	}
}
