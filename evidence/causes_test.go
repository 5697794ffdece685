package evidence

import (
	"slices"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
)

func lockCause(id string, waiter int, name, path string) Cause {
	return Cause{
		ID: id, Kind: KindFileLock, Summary: "it waits", Waiters: []Party{{PID: waiter, StartTicks: uint64(waiter), Name: name}},
		Chain: []Wait{{Waiter: Waiter{waiter, waiter}, Kind: KindFileLock, Resource: path}},
	}
}

// ranked returns the raw host bundle of a triage or, with members, of a selection. A process starts at the tick of its PID.
func ranked(selector string, facts CausesFacts, members ...int) *Bundle {
	b := &Bundle{
		Subject: Subject{Kind: SubjectHost, Host: "db1", BootID: "b1"}, StartedAt: noon, FinishedAt: noon,
		Universe:   Universe{Selector: selector, ExpectedCount: new(1), ObservedCount: 1, TerminationReason: Exhausted},
		Transition: stuck(1).Transition,
	}
	addSurface(b, "identity.boot_id", StatusOK)
	addSurface(b, causesSurface, StatusOK)
	surface(b, causesSurface).Facts = must(json.Marshal(facts))
	if selector != "triage" {
		addSurface(b, selectionSurface, StatusOK)
		surface(b, selectionSurface).Facts = must(json.Marshal(map[string][]int{"collected": members}))
	}
	for _, pid := range members {
		subject := stuck(1).Subject
		subject.PID, subject.StartTicks = pid, new(uint64(pid))
		b.Links = append(b.Links, Link{memberRelation, digestPrefix + hexSHA256([]byte(itoa(pid))), subject})
	}
	return b
}

func TestDiffByCause(t *testing.T) {
	hang := lockCause("c1", 20, "job", "/a.lock")
	hang.Waiters = append(hang.Waiters, Party{PID: 3, StartTicks: 3, Name: "shell"}) // it waits for the job
	with := func(causes ...Cause) CausesFacts { return CausesFacts{Causes: causes} }
	unsure := func(pid int, name string) CausesFacts {
		return CausesFacts{Unjudged: []Unjudged{{Party: Party{PID: pid, StartTicks: uint64(pid), Name: name}, Why: "it sleeps"}}, UnjudgedCount: 1}
	}
	partial := ranked("unit=app", with(), 30)
	partial.Universe.TerminationReason = Deadline
	inPart := ranked("unit=app", with(), 30)
	surface(inPart, selectionSurface).Facts = []byte(`{"collected":[30],"partial":[30]}`)
	other := lockCause("c2", 20, "job", "pipe:[7]")
	other.Kind = KindPipe
	for name, tc := range map[string]struct {
		after *Bundle
		want  []Change
	}{
		"nothing changed":           {ranked("unit=app", with(hang), 10, 20), []Change{ChangePersists}},
		"released":                  {ranked("unit=app", with(), 10, 20), []Change{ChangeCleared}},
		"restarted":                 {ranked("unit=app.service", with(), 30), []Change{ChangeCleared}},
		"behind the same culprit":   {ranked("unit=app", with(lockCause("c1", 30, "job", "/a.lock")), 30), []Change{ChangeRecurred}},
		"behind a new culprit":      {ranked("unit=app", with(lockCause("c2", 30, "job2", "/b.lock")), 30), []Change{ChangeRecurred}},
		"now stuck on a pipe":       {ranked("unit=app", with(other), 10, 20), []Change{ChangeAltered}},
		"only the holder is left":   {ranked("unit=app", with(), 10), []Change{ChangeGone}},
		"the new one is not judged": {ranked("unit=app", unsure(30, "x"), 30), []Change{ChangeNotObserved}},
		"cut short":                 {partial, []Change{ChangeNotObserved}},
		"the new one is partial":    {inPart, []Change{ChangeNotObserved}},
		"another unit":              {ranked("unit=web", with(), 30), []Change{ChangeNotObserved}},

		"triage: gone from the host":  {ranked("triage", unsure(5, "cron")), []Change{ChangeCleared}},
		"triage: its shell waits on":  {ranked("triage", unsure(3, "shell")), []Change{ChangeCleared}},
		"triage: more waiters came":   {ranked("triage", with(lockCause("c1", 30, "web", "/a.lock"))), []Change{ChangePersists}},
		"triage: restarted":           {ranked("triage", with(lockCause("c2", 30, "job", "/a.lock"))), []Change{ChangeRecurred}},
		"triage: another lock":        {ranked("triage", with(lockCause("c2", 30, "job", "/b.lock"))), []Change{ChangeCleared, ChangeAdded}},
		"triage: its heir not judged": {ranked("triage", unsure(30, "job")), []Change{ChangeNotObserved}},
	} {
		before := ranked("unit=app", with(hang), 10, 20)
		if tc.after.Universe.Selector == "triage" {
			before = ranked("triage", with(hang))
		}
		tc.after.StartedAt, tc.after.FinishedAt = noon.Add(time.Minute), noon.Add(time.Minute)
		d := must(Compare(sealed(t, before), sealed(t, tc.after), nil))
		if !slices.EqualFunc(d.Causes, tc.want, func(c CauseChange, want Change) bool { return c.Change == want }) {
			t.Errorf("%s: %+v", name, d.Causes)
		}
	}
}

func TestOnlyAFollowUpClearsACauseWithACulprit(t *testing.T) {
	hang := lockCause("c1", 20, "job", "/a.lock")
	hang.Culprits = []Party{{PID: 10, StartTicks: 10}}
	before, after := ranked("triage", CausesFacts{Causes: []Cause{hang}}), ranked("triage", CausesFacts{})
	if got := must(Compare(sealed(t, before), sealed(t, after), nil)).Causes; len(got) != 1 || got[0].Change != ChangeNotObserved {
		t.Errorf("%+v", got)
	}
}

func TestAReusedPIDIsNotTheSameMember(t *testing.T) {
	before, after := ranked("name=job", CausesFacts{}, 10, 20), ranked("name=job", CausesFacts{}, 10, 20)
	after.Links[1].Subject.StartTicks = new(uint64(99))
	want := []ProcessChange{{10, 10, ChangePersists}, {20, 20, ChangeLeftSelection}, {20, 99, ChangeAdded}}
	if got := must(Compare(sealed(t, before), sealed(t, after), nil)).Processes; !slices.Equal(got, want) {
		t.Errorf("%+v", got)
	}
}

func TestAWaitClearsOnlyIfItCouldHaveBeenSeen(t *testing.T) {
	seen := sealed(t, stuck(1)).SeenCauses()
	verdict := func(kind WaitKind, then func(*Bundle)) func(*Bundle) {
		return func(b *Bundle) {
			release(b)
			b.Diagnosis = &Diagnosis{Summary: "s", Kind: kind}
			then(b)
		}
	}
	asIs := func(*Bundle) {}
	for name, tc := range map[string]struct {
		change func(*Bundle)
		want   Change
	}{
		"as before":            {asIs, ChangePersists},
		"idle":                 {verdict(KindIdle, asIs), ChangeCleared},
		"waits for its child":  {verdict(KindChild, asIs), ChangeCleared},
		"asleep, so unjudged":  {verdict(KindUnclassified, asIs), ChangeCleared},
		"unjudged, in state D": {verdict(KindUnclassified, func(b *Bundle) { b.Threads[0].State = "D" }), ChangeNotObserved},
		"stuck on a socket":    {verdict(KindSocket, asIs), ChangeAltered},
		"it has not run":       {verdict(KindIdle, func(b *Bundle) { b.Threads[0].Switches-- }), ChangeNotObserved},
		"the locks were cut":   {verdict(KindIdle, func(b *Bundle) { setStatus(b, "host.locks", StatusTruncated) }), ChangeNotObserved},
		"partial":              {verdict(KindUnclassified, func(b *Bundle) { setStatus(b, "thread.wchan", StatusTimeout) }), ChangeNotObserved},
		"another process":      {verdict(KindIdle, func(b *Bundle) { b.Subject.StartTicks = new(uint64(1)) }), ChangeNotObserved},
	} {
		after := stuck(1)
		tc.change(after)
		if got := sealed(t, after).LookFor(seen, nil); len(got) != 1 || got[0].Change != tc.want {
			t.Errorf("%s: %+v", name, got)
		}
	}
	// A thread in a mutex looks like any other sleeper, so "cannot tell" does not clear it.
	seen[0].Cause.Kind, seen[0].Cause.Chain[0].Kind = KindMutex, KindMutex
	after := stuck(1)
	verdict(KindUnclassified, asIs)(after)
	if got := sealed(t, after).LookFor(seen, nil)[0]; got.Change != ChangeNotObserved {
		t.Errorf("%+v", got)
	}
}
