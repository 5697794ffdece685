package report

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/procwitness/procwitness/evidence"
)

func poolBundle() *evidence.Bundle {
	b := chainBundle()
	b.Stacks[0] = frames("kernel", "wait", "sys")
	b.Stacks[2].End, b.Stacks[2].Frames[0].BuildID = evidence.EndLoop, "abcdef"
	b.Threads = append(b.Threads, thread(812, 2, "w", "S", 0, 2), thread(812, 3, "w", "S", 0, 2), evidence.Thread{PID: 812, TID: 4, State: "R"})
	return b
}

func TestFoldedCountsEveryThread(t *testing.T) {
	want := `waiter;[no stack] 2
waiter;[user stack ends early: the frames loop];worker;nanosleep;sys_[k];wait_[k] 4
waiter;main;flock;sys_[k];wait_[k] 2
`
	if got := render(t, Folded, poolBundle(), poolBundle()); got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
}

func TestPprofCountsEveryThread(t *testing.T) {
	p, err := profile.ParseData([]byte(render(t, Pprof, poolBundle())))
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]int64{}
	for _, s := range p.Sample {
		got[strings.Join(each(s.Location, func(l *profile.Location) string { return l.Line[0].Function.Name }), " ")] += s.Value[0]
	}
	if len(got) != 3 || got["wait sys flock main"] != 1 || got["[no stack]"] != 1 ||
		got["wait sys nanosleep worker [user stack ends early: the frames loop]"] != 2 {
		t.Errorf("samples: %v", got)
	}
	if !slices.ContainsFunc(p.Mapping, func(m *profile.Mapping) bool { return m.File == "app" && m.BuildID == "abcdef" }) {
		t.Errorf("no mapping has the build ID:\n%s", p)
	}
}
