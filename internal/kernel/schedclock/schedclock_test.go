package schedclock

import (
	"maps"
	"testing"
	"time"
)

// test/readers holds the tests on real threads.

const (
	sched = "---\nse.exec_sta (7, #threads: 1)\n---------\nse.exec_start        :       1292929.012696\nse.vruntime : 1.000000\n"
	stat  = "cpu  9 9 9 9 9 9 9 9 0 0\ncpu0 7 7 7 7 7 1 2 3 0 0\ncpu2 7 7 7 7 7 0 0 0 0 0\ncpu3 7 7\nintr 1 2 3 4 5 6 7 8 9\n"
)

func TestLastRan(t *testing.T) {
	for text, want := range map[string]time.Duration{sched: 1292929012696, sched[:len(sched)-30]: 0, "": 0} {
		if got := LastRan([]byte(text)); got != want {
			t.Errorf("%q: got %d, want %d", text, got, want)
		}
	}
}

func TestParseLost(t *testing.T) {
	want := map[int]time.Duration{0: 110 * time.Millisecond, 2: 50 * time.Millisecond}
	if got := parseLost([]byte(stat)); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func FuzzFiles(f *testing.F) {
	f.Add([]byte(sched))
	f.Add([]byte(stat))
	f.Fuzz(func(t *testing.T, data []byte) {
		for cpu, lost := range parseLost(data) {
			if lost < 0 {
				t.Errorf("CPU %d lost %v", cpu, lost)
			}
		}
		if got := LastRan(data); got < 0 {
			t.Errorf("got %v", got)
		}
	})
}
