package evidence

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

// aMinuteLater compares b with a copy that was observed later and then changed.
func aMinuteLater(t *testing.T, b *Bundle, change func(after *Bundle)) (*Diff, error) {
	t.Helper()
	after := must(Parse(must(Marshal(b))))
	after.StartedAt, after.FinishedAt = b.StartedAt.Add(time.Minute), b.FinishedAt.Add(time.Minute)
	change(after)
	opts := VerifyOptions{Dir: examplesDir}
	return Compare(must(Verify(forge(b), opts)), must(Verify(forge(after), opts)), nil)
}

func release(b *Bundle) {
	b.Waits, b.Diagnosis, b.Related, b.Unknowns, b.Claims = nil, nil, nil, nil, nil
	b.Threads[0].Switches++
}

func dropLastThread(b *Bundle) {
	b.Threads = b.Threads[:len(b.Threads)-1]
	b.Universe.ObservedCount, b.Universe.ExpectedCount = len(b.Threads), new(len(b.Threads))
}

func TestDiffRefusesAnotherSubjectAndNamesTheField(t *testing.T) {
	thread := stuck(1).Subject
	thread.Kind, thread.TID, thread.ThreadStartTicks = SubjectThread, 812, new(uint64(0))
	subjects := []Subject{thread, example("merge").Subject, example("stream").Subject, example("transfer").Subject, example("alert").Subject}
	seal := &Seal{ContractSHA256: BuiltinContract().SHA256()}
	tried := 0
	for _, subject := range subjects {
		for i, name := range memberNames(subjectType()) {
			changed := subject
			switch field := reflect.ValueOf(&changed).Elem().Field(i); {
			case field.IsZero():
				continue
			case field.Kind() == reflect.String:
				field.SetString(field.String() + "2")
			case field.Kind() == reflect.Int:
				field.SetInt(field.Int() + 1)
			case field.Kind() == reflect.Slice:
				changed.Nodes = []string{subject.Nodes[1], subject.Nodes[0]}
			default:
				field.Set(reflect.New(field.Type().Elem()))
				field.Elem().SetUint(7)
			}
			_, err := Compare(&Bundle{Subject: subject, Seal: seal}, &Bundle{Subject: changed, Seal: seal}, nil)
			if e, _ := errors.AsType[*SubjectChangedError](err); e == nil || !slices.Equal(e.Fields, []string{name}) || !strings.Contains(e.Error(), name+" was ") || subject.Equal(changed) {
				t.Errorf("%s of a %s: %v", name, subject.Kind, err)
			}
			tried++
		}
	}
	if tried != 24+len(subjects) {
		t.Errorf("tried %d fields", tried)
	}
}

func TestDiffOfAReleasedProcess(t *testing.T) {
	d := must(aMinuteLater(t, stuck(3), func(b *Bundle) {
		release(b)
		dropLastThread(b)
		setStatus(b, "thread.wchan", StatusUnsupported)
		b.Claims = []Claim{{ID: "idle", Type: Fact, Statement: "it sleeps", Evidence: []string{"thread.state"}}}
	}))
	_, got, _ := strings.Cut(string(d.Text()), "transition")
	if want := ` DISCRIMINATE is complete: receipt follow_up_bundle is present
warning    dropped, and not kept as falsified: verdict
threads    1 gone: 814 "worker-2"
threads    1 moved: 812 "worker-0"
threads    1 not observed: 77 "backup"
threads    1 unmoved: 813 "worker-1"
wait       cleared: thread 812 on file_lock /var/lib/app.lock
surfaces   ok -> unsupported: thread.wchan
claim      not restated: fact lock: 77 holds the lock
claim      vanished: inference verdict: 77 is at fault
claim      not restated: absence no_eio: the kernel log has no I/O error
claim      added: fact idle: it sleeps
unknown    resolved: why: Why does 77 keep the lock?
`; got != want {
		t.Errorf("got:\n%s", got)
	}
}

func TestWhatAPartialBundleLacksIsNotObserved(t *testing.T) {
	d := must(aMinuteLater(t, stuck(3), func(b *Bundle) {
		release(b)
		dropLastThread(b)
		b.Universe.TerminationReason, b.Surfaces = Deadline, b.Surfaces[:8]
	}))
	for _, word := range []Change{ChangeGone, ChangeCleared, ChangeResolved, ChangeVanished, ChangeNotRestated} {
		if strings.Contains(string(d.JSON()), `"`+string(word)+`"`) {
			t.Errorf("says %s: %s", word, d.JSON())
		}
	}
	for _, got := range []Change{d.Threads[2].Change, d.Waits[0].Change, d.Unknowns[0].Change, d.Claims[0].Change, d.Surfaces[0].Change} {
		if got != ChangeNotObserved {
			t.Errorf("%s", d.JSON())
		}
	}
	if !slices.Equal(d.VanishedHypotheses, []string{"verdict"}) {
		t.Errorf("%q", d.VanishedHypotheses)
	}
}

func TestDiffOfOneThread(t *testing.T) {
	uncounted := func(then func(*Thread)) func(*Bundle) {
		return func(b *Bundle) { b.Threads[0].Switches = 0; then(&b.Threads[0]) }
	}
	for name, tc := range map[string]struct {
		change func(*Bundle)
		want   Change
		basis  string
	}{
		"same counters":          {func(*Bundle) {}, ChangeUnmoved, "switches"},
		"back in the same place": {func(b *Bundle) { b.Threads[0].Switches += 2 }, ChangeMoved, "switches"},
		"ran while read":         {func(b *Bundle) { b.Threads[0].Activity = ActivityRan }, ChangeMoved, "activity"},
		"woke":                   {func(b *Bundle) { b.Threads[0].State = "R" }, ChangeMoved, "state"},
		"stacks renumbered":      {func(b *Bundle) { slices.Reverse(b.Stacks); b.Threads[0].KernelStack, b.Threads[0].Switches = new(1), 0 }, ChangeUndetermined, ""},
		"no counters":            {uncounted(func(*Thread) {}), ChangeUndetermined, ""},
		"stack not read":         {uncounted(func(t *Thread) { t.KernelStack = nil }), ChangeUndetermined, ""},
		"another stack":          {uncounted(func(t *Thread) { t.KernelStack = new(1) }), ChangeMoved, "kernel_stack"},
		"another call":           {uncounted(func(t *Thread) { t.Syscall.Name = "read" }), ChangeMoved, "syscall"},
		"exited":                 {func(b *Bundle) { b.Threads[0].Activity = ActivityExited }, ChangeGone, ""},
		"its ID was reused":      {func(b *Bundle) { b.Threads[0].StartTicks++ }, ChangeGone, ""},
		"unread":                 {func(b *Bundle) { b.Threads[0].State, b.Universe.ObservedCount = "", 0 }, ChangeNotObserved, ""},
		"raced":                  {race, ChangeNotObserved, ""},
	} {
		if got := must(aMinuteLater(t, stuck(1), tc.change)).Threads[0]; got.Change != tc.want || got.Basis != tc.basis {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestDiffOfOneWait(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(*Bundle)
		want   Change
	}{
		"same":                 {func(*Bundle) {}, ChangePersists},
		"another holder":       {func(b *Bundle) { b.Waits[0].Holders[0].StartTicks++ }, ChangeAltered},
		"under another thread": {func(b *Bundle) { b.Waits[0].Waiter.TID, b.Waits[0].Threads = 813, 2 }, ChangePersists},
		"released":             {release, ChangeCleared},
		"unlisted, never ran":  {func(b *Bundle) { release(b); b.Threads[0].Switches-- }, ChangeNotObserved},
		"its source is cut":    {func(b *Bundle) { release(b); setStatus(b, "host.locks", StatusTruncated) }, ChangeNotObserved},
		"raced":                {race, ChangeNotObserved},
	} {
		if got := must(aMinuteLater(t, stuck(2), tc.change)).Waits; len(got) != 1 || got[0].Change != tc.want {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestDiffOfScans(t *testing.T) {
	for selector, want := range map[string]Change{"state=D": ChangeLeftSelection, "state=T": ChangeNotObserved} {
		scan := stuck(2)
		scan.Subject, scan.Universe.Selector = Subject{Kind: SubjectHost, Host: "db1", BootID: "b1"}, "state=D"
		d := must(aMinuteLater(t, scan, func(b *Bundle) { dropLastThread(b); b.Universe.Selector = selector }))
		if d.Threads[1].Change != want || (len(d.Warnings) > 0) != (want == ChangeNotObserved) {
			t.Errorf("%s: %s", selector, d.JSON())
		}
	}
}

func TestDiffOfClaims(t *testing.T) {
	for want, change := range map[Change]func(*Bundle){
		ChangeFalsified: func(b *Bundle) { b.Claims[1].State = Falsified },
		ChangeAltered:   func(b *Bundle) { b.Claims[1].Confidence = new(0.2) },
	} {
		d := must(aMinuteLater(t, stuck(1), change))
		if len(d.Claims) != 1 || d.Claims[0].ID != "verdict" || d.Claims[0].Change != want || len(d.VanishedHypotheses) > 0 {
			t.Errorf("%s: %s", want, d.JSON())
		}
	}
	for want, change := range map[Change]func(*Bundle){
		ChangeReopened: func(b *Bundle) { b.Claims[1].State = Open },
		ChangeVanished: func(b *Bundle) { b.Claims = b.Claims[:1] },
	} {
		if d := must(aMinuteLater(t, example("stream"), change)); len(d.Claims) != 1 || d.Claims[0].Change != want {
			t.Errorf("%s: %s", want, d.JSON())
		}
	}
}

func TestDiffJudgesTheEarlierTransition(t *testing.T) {
	realized := Transition{Name: "REALIZED", SuccessReceipt: "live_identity", Revision: "v2"}
	followUp := stuck(1).Transition
	with := func(kind, revision string, at time.Duration) func(*Bundle) {
		return func(b *Bundle) {
			addSurface(b, "output", StatusOK)
			b.Receipts = []Receipt{{Kind: kind, Revision: revision, At: noon.Add(at), Evidence: []string{"output"}}}
		}
	}
	for name, tc := range map[string]struct {
		transition Transition
		change     func(*Bundle)
		want       ReceiptStatus
	}{
		"its receipt":         {realized, with("live_identity", "v2", time.Minute), ReceiptPresent},
		"none":                {realized, func(*Bundle) {}, ReceiptMissing},
		"another layer's":     {realized, with("merge_receipt", "v2", time.Minute), ReceiptMissing},
		"another revision":    {realized, with("live_identity", "v1", time.Minute), ReceiptOtherRevision},
		"from before":         {realized, with("live_identity", "v2", -time.Minute), ReceiptStale},
		"a kind of one's own": {Transition{Name: "DISCRIMINATE", SuccessReceipt: "a core dump"}, with("a core dump", "", time.Minute), ReceiptPresent},
		"a later bundle":      {followUp, func(*Bundle) {}, ReceiptPresent},
		"one that raced":      {followUp, race, ReceiptMissing},
		"one that overlaps":   {followUp, func(b *Bundle) { b.StartedAt = noon }, ReceiptStale},
	} {
		b := stuck(1)
		b.Transition = tc.transition
		if r := must(aMinuteLater(t, b, tc.change)).Receipt; r.Status != tc.want || r.Complete != (tc.want == ReceiptPresent) {
			t.Errorf("%s: %+v", name, r)
		}
	}
	b := sealed(t, stuck(1))
	if d := must(Compare(b, b, nil)); d.Receipt.Complete || len(d.Warnings) != 1 {
		t.Errorf("a bundle is its own receipt: %s", d.JSON())
	}
}
