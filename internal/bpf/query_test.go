package bpf

import (
	"errors"
	"testing"

	"github.com/procwitness/procwitness/internal/lab"
)

func causeOf(err error) Cause {
	if u, ok := errors.AsType[*Unavailable](err); ok {
		return u.Cause
	}
	return ""
}

func TestTasksEqualProc(t *testing.T) {
	p := load(t)
	for scenario, state := range map[string]byte{
		"flock": 'S', "mutex_cycle": 'S', "tcp_send": 'S', "vfork": 'D', "traced": 't', "sigstop": 'T',
		"frozen": 'S', "fsfreeze": 'D', "unkillable": 'D', "zombie": 'Z', "zombie_leader": 'Z', "odd_name": 'S',
	} {
		t.Run(scenario, func(t *testing.T) {
			hang := lab.Start(t, scenario)
			leader := agree(t, p, hang.Target)[0]
			if leader.State != state || leader.Frozen != (scenario == "frozen") {
				t.Errorf("state %c, frozen %v", leader.State, leader.Frozen)
			}
			if (len(*leader.Stack) == 0) != (state == 'Z') {
				t.Errorf("stack %v", *leader.Stack)
			}
			if scenario == "traced" && leader.TracerPID != hang.Culprit {
				t.Errorf("tracer %d, want %d", leader.TracerPID, hang.Culprit)
			}
		})
	}
}

func BenchmarkLoad(b *testing.B) {
	load(b)
	for b.Loop() {
		p, err := Load()
		if err != nil {
			b.Fatal(err)
		}
		p.Close()
	}
}
