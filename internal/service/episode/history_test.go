package episode

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (h *History) Put(episode evidence.Episode) { h.put(episode, evidence.Cause{}) }

func always() bool { return true }

// open returns once the history has been read. stop returns once it has been written.
func open(t *testing.T, dir string) (h *History, stop func()) {
	h = NewHistory(HistoryConfig{Dir: dir, Held: func() error { return nil }, Tells: always, Log: hclog.NewNullLogger()})
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { h.Run(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	<-h.tried
	return h, stop
}

var epoch = time.Date(2030, 1, 31, 0, 0, 0, 0, time.UTC)

// ended lasted from minute n for 30 s.
func ended(n int, bundles ...string) evidence.Episode {
	began := epoch.Add(time.Duration(n) * time.Minute)
	return evidence.Episode{
		ID: fmt.Sprint(n), BeganAt: began, EndedAt: began.Add(30 * time.Second), Waiters: []evidence.Party{{PID: 7}}, Bundles: bundles,
	}
}

// lasting began at minute n, and is open.
func lasting(n int) evidence.Episode {
	e := ended(n)
	e.Open, e.EndedAt = true, time.Time{}
	return e
}

func ids(episodes []evidence.Episode) (list []string) {
	for _, e := range episodes {
		list = append(list, e.ID)
	}
	return list
}

func all(h *History) []evidence.Episode { return h.List(time.Time{}, time.Time{}) }

func TestKillsLoseNothingThatWasShown(t *testing.T) {
	const variable = "EPISODE_TEST_DIR"
	if dir := os.Getenv(variable); dir != "" {
		h, _ := open(t, dir)
		for n := len(all(h)); ; n++ {
			for e := ended(n); e.WaiterCount < 3; e.WaiterCount++ {
				h.Put(e)
				for !slices.ContainsFunc(h.List(e.BeganAt, e.EndedAt), func(shown evidence.Episode) bool {
					return !shown.Unsaved && shown.WaiterCount == e.WaiterCount
				}) {
					runtime.Gosched()
				}
				fmt.Println(e.ID, e.WaiterCount)
			}
		}
	}
	dir, random, shown := t.TempDir(), rand.New(rand.NewPCG(1, 2)), map[string]int{}
	for range 40 {
		cmd := exec.Command(os.Args[0], "-test.timeout=1m", "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), variable+"="+dir)
		out, err := cmd.StdoutPipe()
		must(t, err)
		must(t, cmd.Start())
		for lines, left := bufio.NewScanner(out), 1+random.IntN(5); lines.Scan(); {
			var id string
			var count int
			_, err := fmt.Sscan(lines.Text(), &id, &count)
			must(t, err)
			shown[id] = count
			if left--; left == 0 {
				time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond)
				must(t, cmd.Process.Kill())
			}
		}
		_ = cmd.Wait()
	}
	h, _ := open(t, dir)
	kept := all(h)
	for id, count := range shown {
		if !slices.ContainsFunc(kept, func(e evidence.Episode) bool { return e.ID == id && e.WaiterCount >= count }) {
			t.Errorf("episode %s with %d waiters is lost", id, count)
		}
	}
	if files, _ := os.ReadDir(dir); len(shown) < 40 || len(files) != len(kept) || !h.Condition().LostAt.IsZero() {
		t.Errorf("%d shown, %d kept, %d files, %+v", len(shown), len(kept), len(files), h.Condition())
	}
}

func TestAFloodOfStallsLeavesTheCapturedAndTheOpen(t *testing.T) {
	dir := t.TempDir()
	h, stop := open(t, dir)
	h.SetLimit(5)
	h.Put(lasting(0))
	h.Put(ended(1, "bundle"))
	for n := 2; n < 20; n++ {
		h.Put(ended(n))
	}
	stop()
	h, _ = open(t, dir)
	if got := ids(all(h)); !slices.Equal(got, []string{"0", "1", "17", "18", "19"}) {
		t.Error(got)
	}
	if got := ids(h.List(ended(17).EndedAt, ended(18).BeganAt)); !slices.Equal(got, []string{"0", "17", "18"}) {
		t.Error(got)
	}
}

func TestLargeEpisodesAreBoundedBySize(t *testing.T) {
	h := NewHistory(HistoryConfig{Tells: always, Log: hclog.NewNullLogger()})
	h.SetLimit(1000)
	for n := range 100 {
		e := ended(n)
		e.Waiters = make([]evidence.Party, maxParties)
		h.Put(e)
	}
	if n := len(h.entries); n < 10 || n > 20 {
		t.Errorf("%d are kept", n)
	}
}

func TestDamageIsMendedFromMemoryOrCostsOneEpisode(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "episodes")
	h, stop := open(t, dir)
	for n := range 3 {
		h.Put(ended(n))
	}
	lab.Eventually(t, "all are saved", func() bool {
		return len(slices.DeleteFunc(all(h), func(e evidence.Episode) bool { return e.Unsaved })) == 3
	})
	must(t, os.Remove(filepath.Join(dir, "0.json")))
	must(t, os.Truncate(filepath.Join(dir, "1.json"), 10))
	stop()
	must(t, os.Truncate(filepath.Join(dir, "2.json"), 10))
	must(t, os.WriteFile(filepath.Join(dir, "9.json"), []byte(`{"format": 2}`), 0o600))
	h, stop = open(t, dir)
	stop()
	_, aside := os.Stat(filepath.Join(dir, "2.damaged"))
	_, newer := os.Stat(filepath.Join(dir, "9.json"))
	if got := ids(all(h)); !slices.Equal(got, []string{"0", "1"}) || errors.Join(aside, newer) != nil || h.Condition().LostAt.IsZero() {
		t.Error(got, aside, newer, h.Condition())
	}
}

func TestAnEpisodeIsShippedAtEachMilestoneAndOnceAcrossARestart(t *testing.T) {
	dir, e := t.TempDir(), ended(1)
	for i, change := range []func(){func() {}, func() { e.WaiterCount++ }, func() { e.Bundles = []string{"b"} }} {
		h, stop := open(t, dir)
		change()
		h.Put(e)
		lab.Eventually(t, "it is shown", func() bool { return fmt.Sprint(all(h)) == fmt.Sprint([]evidence.Episode{e}) })
		v, _ := h.Unshipped("s3")
		if (v == nil) != (i == 1) {
			t.Fatalf("change %d: %+v", i, v)
		} else if v != nil {
			h.Shipped("s3", v)
		}
		stop()
	}
}

func FuzzParseRecord(f *testing.F) {
	f.Add([]byte(`{"format":1,"episode":{"id":"a","open":true,"began_at":"2030-01-31T00:00:00Z","waiters":[{"pid":1}]}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if r, err := parseRecord("a", data); err == nil && (r.Episode.ID != "a" || len(r.Episode.Waiters) == 0) {
			t.Errorf("%+v", r)
		}
	})
}
