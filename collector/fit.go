package collector

import (
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/kernel/headroom"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/weigh"
)

// The budget of a collection is in bytes of bundle, as the memory and the time that sealing takes follow
// from those. With maxMembers bundles of smallBundle on top, it stays well within what a reader takes.
const (
	collectionBytes = 96 << 20
	// A bundle may take a third of what is left, so that the members of a selection all get a part.
	bundleShare = 3
	// keptForThreads is the part of the budget that no artifact may use up.
	keptForThreads = 32 << 20
	smallBundle    = 64 << 10
	// sealRate is the bytes in a second that a busy host can seal and report. However late it is,
	// a collection may have lateBytes.
	sealRate  = 20 << 20
	lateBytes = 4 << 20
	// sealFactor is about how many times its size a bundle takes while it is sealed and reported.
	sealFactor = 8
)

// fitted returns an Emit that first cuts each bundle down to what is left of the job's budget.
func (j *job) fitted(emit Emit) Emit {
	spent := 0
	return func(b *evidence.Bundle) (string, error) {
		// The host bundle of a selection is the account of its members, and is small beside them.
		if len(b.Links) == 0 {
			withArtifacts, most := allowance(spent, time.Until(j.deadline))
			headroom.MakeRoom(int64(most) * sealFactor)
			room := max(headroom.Share(most, sealFactor), smallBundle)
			spent += fit(b, min(withArtifacts, room), room)
		}
		return emit(b)
	}
}

// readersAtOnce returns how many processes of a batch are read at the same time, each by its own helpers.
func readersAtOnce() int {
	if headroom.Tight() {
		return 1
	}
	return membersAtOnce
}

// batchIsFull reports whether evidence of some weight has reached its cap, or as much as the cgroup has room to judge.
func batchIsFull(weight, most int) bool { return weight > headroom.Share(most, 4) }

// noteLimits makes a bundle partial if any read gave way, even one of a process that the bundle does not show.
func (j *job) noteLimits(a *assembly) {
	if why := j.gaveWay.Load(); why != nil {
		a.addSurface(observe.Reading{ID: observe.Headroom, Source: "procwitness's own cgroup", Outcome: *why})
	}
}

// allowance returns the size past which the next bundle loses artifacts, and that past which it loses more.
func allowance(spent int, timeLeft time.Duration) (withArtifacts, most int) {
	left := collectionBytes - spent
	inTime := max(int(min(timeLeft, time.Minute).Seconds()*sealRate), lateBytes-spent)
	most = max(smallBundle, min(left/bundleShare, inTime))
	return max(smallBundle, min(most, (left-keptForThreads)/(bundleShare-1))), most
}

// fit cuts a raw bundle, the least telling parts first, and returns its weight. The bundle stays valid,
// and says what it lost.
func fit(b *evidence.Bundle, withArtifacts, most int) int {
	const smallText, shortStack, fewThreads = 2 << 10, 8, 16
	c, weight := newCut(b), weigh.Bundle(b)
	for _, step := range []struct {
		keep     func(int)
		from, to int
		limit    int
	}{
		{c.keepOfExtraArtifacts, withArtifacts, smallText, withArtifacts},
		{c.keepFrames, 256, shortStack, most},
		{c.keepOfTexts, most, smallText, most},
		{c.keepThreads, 1 << 16, fewThreads, most},
		{c.keepOfWaits, 128, 1, most},
	} {
		for n := step.from; n >= step.to && weight > step.limit; n /= 2 {
			step.keep(n)
			weight = weigh.Bundle(b)
		}
	}
	c.account()
	return weight
}
