package watch

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/describe"
	"github.com/procwitness/procwitness/internal/text"
)

func lasted(ms int64) string {
	const coarse = 100
	if ms >= 1000 {
		ms += coarse / 2
	}
	return text.Duration(time.Duration(ms) * time.Millisecond)
}

// Summary returns the kind of a watch's diagnosis, and its one sentence. subject is what was watched. Both it and the
// sentence are escaped.
func Summary(f *evidence.WatchFacts, subject string) (evidence.WaitKind, string) {
	top := slices.IndexFunc(f.Rows, func(r evidence.WatchRow) bool { return r.Class != evidence.TimePause })
	// Where CPU time leads, a wait that stalls says more.
	if len(f.StallGroups) > 0 {
		g := f.StallGroups[0]
		at := slices.IndexFunc(f.Rows, func(r evidence.WatchRow) bool {
			return r.Name == g.Name && r.Doing == g.Doing && r.Place.Function == g.Place.Function
		})
		if at >= 0 && (top < 0 || f.Rows[top].Kind == evidence.KindRunning && 4*g.TotalMS > f.Rows[top].MS) {
			top = at
		}
	}
	over := " in " + lasted(f.DurationMS)
	switch {
	case f.Threads == 0:
		return evidence.KindUnclassified, subject + " had no live thread to watch"
	case f.Healthy:
		var cpu int64
		for _, step := range f.Timeline {
			cpu += step[evidence.TimeCPU]
		}
		kind, share := evidence.KindIdle, 100*cpu/f.DurationMS
		if share > 0 {
			kind = evidence.KindRunning
		}
		return kind, fmt.Sprintf("%s lost no time%s: no stall, and %d%% of a CPU (%d samples a second, %d%% unseen)", subject, over, share, describe.SampleRate(f), describe.UnseenPercent(f))
	case mostlyUnseen(f) && len(f.StallGroups) == 0:
		return evidence.KindUnclassified, fmt.Sprintf("Cannot tell where the time of %s goes: %d%% of it was not seen", subject, describe.UnseenPercent(f))
	case top < 0 || f.Rows[top].MS < f.DurationMS/20 && len(f.StallGroups) == 0 && f.Queued+f.Unanswered > 0:
		return evidence.KindUnclassified, fmt.Sprintf("%s kept %s waiting on average, and was not seen to wait for anything itself. This is normal for long polls",
			subject, text.Plural(f.Queued+f.Unanswered, "client"))
	}
	r := f.Rows[top]
	sentence := fmt.Sprintf("%s (%d) spends %d%% of its active time", r.Name, r.PID, describe.ActivePercent(f, r.MS))
	if r.Place.Function != "" {
		sentence += " at " + r.Place.String() + ","
	}
	sentence += " " + r.Doing
	if len(r.Holders) > 0 {
		sentence += holderWords(f.Chain(&r.Holders[0].Chain))
	}
	return r.Kind, strings.Join(append([]string{sentence}, remarks(f, r)...), "; ")
}

// holderWords names the first holder, and the last if that is another.
func holderWords(chain []evidence.WatchStep) (words string) {
	for i, step := range chain {
		if i > 0 && i < len(chain)-1 {
			continue
		}
		lead := ", behind "
		if step.Candidate {
			lead = ", probably behind "
		}
		if words += lead + describe.Who(step); step.Doing != "" && !describe.IsIdle(step) {
			words += ", which is " + step.What()
		}
	}
	return words
}

func remarks(f *evidence.WatchFacts, r evidence.WatchRow) (all []string) {
	const throughout = 95
	for _, g := range f.StallGroups {
		if g.Name != r.Name || g.Doing != r.Doing || g.Place.Function != r.Place.Function {
			continue
		}
		if g.PeriodMS > 0 {
			all = append(all, fmt.Sprintf("it stalls for about %s every %s", lasted(g.TotalMS/int64(g.Count)), lasted(g.PeriodMS)))
		} else {
			all = append(all, text.Plural(g.Count, "stall")+" of up to "+lasted(g.LongestMS))
		}
		break
	}
	var load []string
	if r.Threads > 1 && r.BusyPercent >= throughout && f.Queued+f.Unanswered > 0 {
		load = append(load, fmt.Sprintf("all %d threads were busy throughout", r.Threads))
	}
	if f.Queued > 0 {
		load = append(load, text.Plural(f.Queued, "client")+" queued")
	}
	if len(load) > 0 {
		all = append(all, strings.Join(load, ", and "))
	}
	return all
}
