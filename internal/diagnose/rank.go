package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
)

// leads reports whether one finding says more than another.
func (j *judge) leads(f, other Finding) bool { return slices.Compare(j.rank(f), j.rank(other)) > 0 }

func (j *judge) rank(f Finding) []int {
	rank := []int{int(f.Outcome)}
	put := func(yes bool) {
		if rank = append(rank, 0); yes {
			rank[len(rank)-1] = 1
		}
	}
	last := cmp.Or(f.Last, f.Doing)
	if f.Outcome <= Moving {
		last = f.Doing
	}
	first := cmp.Or(f.first(), last)
	if last.Wait == nil {
		return rank
	}
	if f.Outcome == AtRest { // what it is there for
		put(last.Role == waits.Foreground && (last.Wants == waits.Work || last.Wants == waits.Time))
		put(last.IsSource() && last.Resource != waits.Signal{})
		_, listens := last.Resource.(waits.Listener)
		put(listens)
	}
	put(f.Outcome == Moving && last.Wants == waits.Nothing && last.Resource.(waits.CPU).Run != nil)
	put(first.Clients && f.Outcome >= Waiting) // the chain goes on from there to the reason
	put(f.Cycle == nil || f.Outcome > Waiting)
	put(f.Fault == waits.Halted)
	put(f.Fault == waits.Halted && len(last.Threads) > 0 && last.Threads[0].State == 'D')
	put(f.Outcome < Stuck || last.Wants != waits.WakeUp) // an idle pool is stuck only because the others are
	put(len(f.Culprits) > 0)
	rank = append(rank, int(max(last.Wants, waits.Output)))
	own := false
	if task := last.Of.TaskOf(last.Waiter); task != nil {
		_, own = known.ApplicationFrame(task)
	}
	put(own)
	put(first.IsMain())
	return rank
}

// placeOf stands for where the chain of a finding ends, so that workers can be compared.
func placeOf(f Finding) string {
	step := cmp.Or(f.Doing, f.Last)
	if step.Wait == nil {
		return ""
	}
	if task := step.Of.TaskOf(step.Waiter); task != nil && len(task.Frames) > 0 {
		return fmt.Sprint(known.ApplicationFrame(task))
	}
	place := step.Call
	if t := step.Of.Thread(step.Waiter.TID); t != nil {
		for _, frame := range known.ProgramFrames(t.UserStack) {
			place += frame.Offset
		}
	}
	return place
}
