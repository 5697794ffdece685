package memory

import (
	"context"
	"errors"
	"os/exec"
	"sync/atomic"
	"testing"

	"github.com/procwitness/procwitness/test/lab"
)

func TestWorkWaitsAndIsCutAsMemoryRunsShort(t *testing.T) {
	var use atomic.Int64
	g := &Governor{use: use.Load}
	start := func(rank Rank) context.Context {
		ctx, done, err := g.Collect(t.Context(), rank)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(done)
		return ctx
	}
	client, older, newer := start(Client), start(Alert), start(Alert)
	use.Store(crowded + 1)
	<-client.Done()
	<-newer.Done()
	if older.Err() != nil || g.tryAdmit(&task{rank: Alert}) {
		t.Fatal("the oldest of the highest rank was cut, or more work was let in")
	}
	rule := start(Rule)
	if <-older.Done(); rule.Err() != nil {
		t.Fatal("a rule's capture was cut for another's sake")
	}
	use.Store(full + 1)
	<-rule.Done()
	use.Store(0)
	if start(Client).Err() != nil || g.Cuts() != 4 {
		t.Errorf("%d cuts", g.Cuts())
	}
	if !errors.Is(context.Cause(newer), ErrGaveWay) || errors.Is(context.Cause(rule), ErrGaveWay) {
		t.Error("only a collection that gave way is worth another try")
	}
}

func TestLargeBundlesAreParsedOneAtATime(t *testing.T) {
	g := &Governor{use: func() int64 { return 0 }}
	done, err := g.Parse(t.Context(), crowded)
	if err != nil || g.tryAdmit(&task{expected: 1}) {
		t.Fatalf("the first must get in, and no other: %v", err)
	}
	done()
	if done, err = g.Parse(t.Context(), crowded); err != nil {
		t.Fatal(err)
	}
	done()
}

func TestChildrenAreMeasured(t *testing.T) {
	before := measure()
	// dd fills its buffer, and then blocks on a pipe that no one reads.
	child := exec.Command(lab.NeedTool(t, "dd"), "if=/dev/zero", "bs=64M", "count=1")
	out, err := child.StdoutPipe()
	if err == nil {
		err = child.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = out.Close(); _ = child.Wait() }()
	lab.Eventually(t, "the child's 64 MiB count", func() bool { return measure() > before+60<<20 })
}
