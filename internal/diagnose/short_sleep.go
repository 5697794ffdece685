package diagnose

import (
	"time"

	"github.com/procwitness/procwitness/internal/diagnose/progress"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
)

// inShortSleep reports whether a holder is in a short sleep, and was not seen to wake from one and keep what it has.
func (j *judge) inShortSleep(doing Step) bool {
	_, isShort := j.shortSleep(doing)
	return isShort
}

// mayLetGo reports whether the holder of a lock may release it after its short sleep. One that has kept the waiter for
// longer than that sleep takes has already woken without doing so.
func (j *judge) mayLetGo(waiter, holder Step) bool {
	longest, isShort := j.shortSleep(holder)
	return isShort && j.a.AgeOf(waiter) < longest
}

// shortSleep is inShortSleep, and also returns how long the whole sleep can be.
func (j *judge) shortSleep(doing Step) (longest time.Duration, isShort bool) {
	if doing.Wait == nil {
		return 0, false
	}
	if task := doing.Of.TaskOf(doing.Waiter); task != nil && task.Wait.Due != 0 {
		// Its runtime records only when the sleep ends. If that is long past, nothing is left to wake it.
		left := task.Wait.Due - doing.Of.LookedAt
		return progress.Slow, -progress.Lasting < left && left < progress.Slow && !j.sleptBefore(doing.Waiter, task.Wait.Due)
	}
	if doing.Wants != waits.Time || len(doing.Of.Tries(doing.Waiter.TID)) > 0 {
		return 0, false
	}
	length, isKnown := j.a.sleepLength(doing)
	return length, isKnown && length < progress.Slow
}

// sleptBefore reports whether an earlier look found a task in another sleep than the one that is due at a time.
func (j *judge) sleptBefore(sleeper waits.Actor, due time.Duration) bool {
	for then, s := j.a.Earlier(sleeper.PID); then != nil; then, s = s.Earlier(sleeper.PID) {
		if task := then.TaskOf(sleeper); task != nil && task.Wait.Due != 0 && task.Wait.Due != due {
			return true
		}
	}
	return false
}
