package surfaces

import (
	"slices"
	"testing"

	"github.com/procwitness/procwitness/internal/observe"
)

func TestLimitsOfBothVersions(t *testing.T) {
	for name, c := range map[string]struct {
		files map[string]string
		want  []observe.Limit
	}{
		"none": {files: map[string]string{
			"memory.max": "max\n", "pids.max": "max\n", "memory.limit_in_bytes": "9223372036854771712\n", "io.max": "8:0 rbps=max wbps=max\n",
		}},
		"v2": {
			map[string]string{
				"memory.max": "4096\n", "memory.current": "4000\n", "memory.events": "high 1\nmax 7\n",
				"memory.stat": "workingset_refault_anon 2\nworkingset_refault_file 3\n", "io.max": "8:0 rbps=10 wbps=max riops=5\n",
			},
			[]observe.Limit{
				{Controller: observe.MemoryController, File: "memory.max", Max: 4096, Used: 4000, Hits: 7, Refaults: 5},
				{Controller: observe.IOController, File: "io.max", Device: "8:0", Rates: "rbps=10 riops=5"},
			},
		},
		"v1": {
			map[string]string{
				"memory.limit_in_bytes": "4096\n", "memory.usage_in_bytes": "9\n", "memory.failcnt": "7\n",
				"memory.stat": "workingset_refault_file 0\ntotal_workingset_refault_file 3\n", "pids.max": "20\n", "pids.current": "4\n",
			},
			[]observe.Limit{
				{Controller: observe.MemoryController, File: "memory.limit_in_bytes", Max: 4096, Used: 9, Hits: 7, Refaults: 3},
				{Controller: observe.PIDsController, File: "pids.max", Max: 20, Used: 4},
			},
		},
	} {
		if got := (cgroupLevel{files: c.files}).limits(); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func FuzzCgroupLimits(f *testing.F) {
	f.Add("4096", "8:0 rbps=10 wbps=max")
	f.Fuzz(func(t *testing.T, number, rates string) {
		for _, l := range (cgroupLevel{files: map[string]string{"memory.max": number, "pids.max": number, "io.max": rates}}).limits() {
			if l.Max == 0 && l.Rates == "" {
				t.Errorf("%+v limits nothing", l)
			}
		}
	})
}
