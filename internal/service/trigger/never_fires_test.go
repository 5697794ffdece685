package trigger

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/procwitness/procwitness/internal/monitor"
)

func TestARuleThatCanNeverFire(t *testing.T) {
	for source, want := range map[string]string{
		`.state == "S"`:                      "holds only in S",
		`.uid == 0 and ("T" == .state)`:      "holds only in T",
		`.state | IN("T", "t")`:              "holds only in Tt",
		`.state == "D" | not`:                "can never fire",
		`.kind == "file_lock"`:               "holds only in S",
		`.state == "d"`:                      "never be true",
		`IN(.kind; "fuse", "blockio")`:       `no kind "blockio", so that test is never true; the nearest is "block_io"`,
		`.kind == "mutex" and .state == "D"`: "never be true",
		`.state | IN("D", "T")`:              "",
		`.state == "S" or .frozen`:           "",
		`.state != "S" and .kind != "mutex"`: "",
		`.kind == "nfs"`:                     "",
		`(.state | ascii_downcase) == "d"`:   "",
		`{kind: "mine"} | .kind == "mine"`:   "",
		`false`:                              "",
	} {
		if _, err := when(t, source).WhyNeverFires(); (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", source, err, want)
		}
	}
}

func TestAUnitIsMatchedAsTheFlagMatchesIt(t *testing.T) {
	record := threadRecord(sighting{Sample: &monitor.Sample{Cgroup: "/db.slice/pg.service/main", Unit: "pg.service"}})
	for source, want := range map[string]bool{
		`.unit == "pg.service"`: true, `.unit == "pg"`: true, `"db.slice" == .unit`: true, `.unit != "pg"`: false,
		`.unit | IN("a\"", "pg")`: true, `.unit == "main"`: false, `.unit == "p"`: false, `.unit == ""`: false,
		`.pid == 0 and .unit == "pg" and .uid == 0`: true, `.unit | startswith("pg.")`: true,
	} {
		if got, err := when(t, source).When.eval(t.Context(), record); got != want || err != nil {
			t.Errorf("%s: %t, %v", source, got, err)
		}
	}
}

func TestOnlyARuleThatYieldsLeavesACoveredProcess(t *testing.T) {
	for yields, want := range map[bool]int{true: 1, false: 2} {
		rule := when(t, stuck)
		rule.Yields = yields
		b := newBench(t, t.TempDir()+"/memo", rule)
		b.Covers = func(p Process, _ time.Duration) bool { return p.PID == 1 }
		b.scans(2, thread(1, 0), thread(2, 0))
		first := []Process{{1, 7}}
		if _, named := b.Yielding(first); named != yields {
			t.Errorf("yields: %t", yields)
		}
		b.scans(8, thread(1, 0), thread(2, 0))
		b.expectOrders(want, fmt.Sprint("yields: ", yields))
	}
}
