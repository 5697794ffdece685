package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/test/lab"
)

// A pool whose workers all read one pipe is the worst case: each has a part in the wait of every other.
func TestASelectionGrowsInStepWithItsSize(t *testing.T) {
	largest := func(workers int) (bytes, searches int) {
		const pool = `exec 3<&0; for i in $(seq $0); do cat <&3 & done; echo "{\"target\": $$}"; wait`
		hang := lab.Hold(t, exec.Command("sh", "-c", pool, strconv.Itoa(workers)))
		defer hang.Release()
		result := lab.Run(t, lab.Command(t, "collect", "--tree", strconv.Itoa(hang.Target), "--json", "--timeout", "2m", "--surface-timeout", "20s"))
		bundles, lines, seen := result.Bundles(t), strings.Split(result.Stdout, "\n"), map[int64]bool{}
		if len(bundles) != workers+2 {
			t.Fatalf("%d bundles of %d workers", len(bundles), workers)
		}
		for i, b := range bundles[:workers+1] {
			if b.Subject.PID != hang.Target { // the parent waits for them all
				bytes = max(bytes, len(lines[i]))
			}
			if i := slices.IndexFunc(b.Surfaces, func(s evidence.Surface) bool { return s.ID == "host.holders" }); i >= 0 {
				seen[b.Surfaces[i].DurationUS] = true // a search that is shared has one duration
			}
		}
		return bytes, len(seen)
	}
	few, _ := largest(20)
	if many, searches := largest(80); many > 2*few || searches > 8 {
		t.Errorf("a member of 20 takes up to %d bytes, and one of 80 up to %d; the host was searched %d times", few, many, searches)
	}
}

func TestTheTargetIsReadBeforeTheHostIsSearched(t *testing.T) {
	hang, record := lab.Start(t, "pipe_full"), filepath.Join(t.TempDir(), "world")
	lab.Collect(t, hang.Target, "--record", record, "--timeout", "1m", "--surface-timeout", "20s")
	file, err := os.Open(record)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	world, err := observe.Replay(file)
	if err != nil {
		t.Fatal(err)
	}
	search := world.Readings.Find(observe.Holders)
	for _, id := range []string{observe.UserStack, observe.FDs, "process.exe", "process.cmdline"} {
		if own := world.Processes[hang.Target].Readings.Find(id); own == nil || search == nil || own.At >= search.At {
			t.Errorf("%s is %+v, and the search %+v", id, own, search)
		}
	}
}
