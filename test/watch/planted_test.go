//go:build bench

package watch

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/describe"
	"github.com/procwitness/procwitness/test/lab"
)

// event is a wait as the program logged it, in milliseconds from the start of the watch.
type event struct {
	name     string
	from, to float64
}

func truthOf(t *testing.T, log string, f *evidence.WatchFacts) (events []event) {
	data, err := os.ReadFile(log)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(data)) {
		var e event
		if _, err := fmt.Sscan(line, &e.name, &e.from, &e.to); err == nil {
			began := float64(f.StartedAt.UnixMicro())
			events = append(events, event{e.name, (e.from - began) / 1000, (e.to - began) / 1000})
		}
	}
	return events
}

func TestPlantedWaits(t *testing.T) {
	lab.NeedRoot(t, "to read the memory of another process")
	for _, language := range []string{"c", "python", "go", "java"} {
		t.Run(language, func(t *testing.T) {
			pid, log := lab.Planted(t, language)
			b := watch(t, pid, "--for", cmp.Or(os.Getenv("WATCH_FOR"), "20s"))
			time.Sleep(time.Second / 2) // a wait is logged when it ends
			f := factsOf(t, b)
			events := truthOf(t, log, f)
			t.Logf("%.1f%% of a core, %d samples a second, %d looks, %d%% unseen", 100*b.cpu.Seconds()*1000/float64(f.DurationMS), describe.SampleRate(f), f.Looks, describe.UnseenPercent(f))
			checkShares(t, f, events)
			checkStalls(t, f, events)
			if t.Failed() {
				t.Log(show(t, b, "--all"))
			}
		})
	}
}

// checkShares compares the shares of the workers' time.
func checkShares(t *testing.T, f *evidence.WatchFacts, events []event) {
	const workers = 4
	for _, name := range []string{"fetch", "store", "update"} {
		var truth, found float64
		for _, e := range events {
			if e.name == name {
				truth += max(0, min(e.to, float64(f.DurationMS))-max(e.from, 0))
			}
		}
		for _, r := range f.Rows {
			if strings.HasSuffix(r.Place.Function, name) && r.Class == evidence.TimeWait {
				found += float64(r.MS)
			}
		}
		truth, found = 100*truth/workers/float64(f.DurationMS), 100*found/workers/float64(f.DurationMS)
		if t.Logf("%s: %.1f%%, found %.1f%%", name, truth, found); math.Abs(truth-found) > 5 {
			t.Errorf("the share of %s is off by more than 5 points", name)
		}
	}
}

func checkStalls(t *testing.T, f *evidence.WatchFacts, events []event) {
	planted, right := 0, 0
	for _, e := range events {
		if e.name != "compact" || e.from < 0 || e.to > float64(f.DurationMS) {
			continue
		}
		planted++
		for _, s := range f.Stalls {
			chain := f.Chain(s.Chain)
			if middle := float64(s.StartMS + s.LengthMS/2); middle > e.from && middle < e.to && len(chain) > 0 && strings.HasSuffix(chain[0].Place.Function, "compact") {
				right++
				break
			}
		}
	}
	if t.Logf("%d of %d stalls have their holder, of %d listed", right, planted, f.StallCount); planted == 0 || 100*right < 95*planted {
		t.Error("fewer than 95% of the stalls have their holder")
	}
}
