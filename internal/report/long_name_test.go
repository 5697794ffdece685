package report

import (
	"runtime"
	"strings"
	"testing"
)

func TestALongNameCostsNoMoreThanWhatIsShown(t *testing.T) {
	long := "start" + strings.Repeat("\x7f", 4<<20) + "end"
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got := name(long)
	runtime.ReadMemStats(&after)
	if cost := after.TotalAlloc - before.TotalAlloc; cost > 1<<20 || !strings.HasPrefix(got, "start") || !strings.HasSuffix(got, "end") {
		t.Errorf("%q took %d bytes", got, cost)
	}
}
