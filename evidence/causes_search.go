package evidence

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// LookFor says what has become of each of the causes in b, which is a later bundle of the same subject and selector.
// The bundles of a selection's members, if they are at hand, can only keep a cause from being called cleared.
func (b *Bundle) LookFor(seen []SeenCause, members []*Bundle) []CauseChange {
	s := newSearch(b)
	s.memberBundles = members
	changes := make([]CauseChange, len(seen))
	for i := range seen {
		changes[i], _ = s.lookFor(&seen[i])
	}
	return changes
}

// search is a later bundle, indexed to look for earlier causes in it.
type search struct {
	*Bundle
	index         surfaceIndex
	found         []Cause
	facts         CausesFacts
	ranked        bool // it has facts
	members       []Party
	memberBundles []*Bundle
}

func newSearch(b *Bundle) *search {
	s := &search{Bundle: b, index: indexSurfaces(b), found: b.causes(), members: b.members()}
	s.facts, s.ranked = FactsOf[CausesFacts](b, causesSurface)
	return s
}

// lookFor also returns the cause that stands for the earlier one now, if there is one.
func (s *search) lookFor(seen *SeenCause) (CauseChange, *Cause) {
	was := &seen.Cause
	result := func(change Change, detail string) CauseChange {
		return CauseChange{was.ID, change, was.Kind, was.Summary, detail}
	}
	if is := s.successor(was); is != nil {
		switch sameWaiter := overlap(was.stuck(), is.Waiters, Party.same) || s.Subject.Kind != SubjectHost; {
		case !sameWaiter && (is.ID != was.ID || len(s.members) > 0):
			return result(ChangeRecurred, is.Summary), is
		case is.ID == was.ID:
			return result(ChangePersists, ""), is
		}
		return result(ChangeAltered, is.Summary), is
	}
	if why := s.doubt(seen); why != "" {
		return result(ChangeNotObserved, why), nil
	}
	if s.index[selectionSurface] != nil && !slices.ContainsFunc(s.members, seen.Concerns) {
		return result(ChangeGone, "its waiters are gone, and no new process has taken their place"), nil
	}
	return result(ChangeCleared, ""), nil
}

// Concerns reports whether a process is one of the waiters, or is young enough to have replaced one.
func (seen *SeenCause) Concerns(p Party) bool {
	return p.StartTicks > seen.NewestTicks || slices.ContainsFunc(seen.Cause.Waiters, p.same)
}

// successor returns the cause that is the earlier one, or holds up its waiters, or is like it.
func (s *search) successor(was *Cause) *Cause {
	for _, matches := range []func(is Cause) bool{
		func(is Cause) bool { return is.ID == was.ID },
		func(is Cause) bool {
			atRest := is.isIdleWait() && is.Kind != was.Kind && is.firstKind() != was.firstKind()
			return !atRest && (s.Subject.Kind != SubjectHost || overlap(was.stuck(), is.Waiters, Party.same))
		},
		func(is Cause) bool { return s.alike(was, &is) },
	} {
		if i := slices.IndexFunc(s.found, matches); i >= 0 {
			return &s.found[i]
		}
	}
	return nil
}

// alike reports whether other processes hang as the earlier ones did. PIDs, and the numbers of pipes and sockets,
// do not outlive a restart. Paths, names and units do.
func (s *search) alike(was, is *Cause) bool {
	if was.Kind != is.Kind {
		return false
	}
	if s.index[selectionSurface] != nil {
		return true
	}
	resource := was.resource()
	if strings.HasPrefix(resource, "/") && resource == is.resource() {
		return true
	}
	return overlap(was.stuck(), is.Waiters, func(a, b Party) bool {
		together := a.Unit != "" && a.Unit == b.Unit
		return a.Name == b.Name && (together || withoutNumbers(resource) == withoutNumbers(is.resource()))
	})
}

func (c *Cause) resource() string {
	if len(c.Chain) == 0 {
		return ""
	}
	return c.Chain[len(c.Chain)-1].Resource
}

func withoutNumbers(resource string) string {
	words := strings.FieldsFunc(resource, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return unicode.IsDigit(rune(word[0])) }), " ")
}

func overlap(a, b []Party, match func(a, b Party) bool) bool {
	return slices.ContainsFunc(a, func(x Party) bool {
		return slices.ContainsFunc(b, func(y Party) bool { return match(x, y) })
	})
}

// doubt says why the bundle could have missed a cause that it does not list, or nothing if it could not.
func (s *search) doubt(seen *SeenCause) string {
	switch {
	case s.Completeness != Complete:
		return "the later bundle is partial"
	case s.Subject.Kind != SubjectHost:
		return s.doubtOfProcess(seen)
	case !s.ranked || s.index.status(causesSurface) != StatusOK:
		return "the later bundle has no list of causes"
	case len(s.facts.Causes) >= maxSeen || s.facts.UnjudgedCount > len(s.facts.Unjudged):
		return "the later bundle does not list all that it found"
	}
	was, selects := &seen.Cause, s.index[selectionSurface] != nil
	stuck := was.stuck()
	for _, u := range s.facts.Unjudged {
		kin := selects || slices.ContainsFunc(stuck, func(w Party) bool {
			return w.same(u.Party) || w.Name == u.Name || w.Unit != "" && w.Unit == u.Unit && u.StartTicks > seen.NewestTicks
		})
		if kin && seen.Concerns(u.Party) && !s.showsOutOf(was, u.PID) {
			return u.Why
		}
	}
	if selects {
		return s.doubtOfMembers(seen)
	}
	return ""
}

// showsOutOf reports whether a process that could not be judged is at least seen to be out of the earlier wait.
func (s *search) showsOutOf(was *Cause, pid int) bool {
	i := slices.IndexFunc(s.memberBundles, func(m *Bundle) bool { return m.Subject.PID == pid })
	return i >= 0 && s.memberBundles[i].outOf(was)
}

// outOf reports whether every thread of a process is seen to be out of the wait of a cause, whatever else it does.
func (b *Bundle) outOf(was *Cause) bool {
	kind := was.firstKind()
	return kind.alwaysVisible() && !slices.ContainsFunc(b.Threads, func(t Thread) bool { return t.halted() }) &&
		!slices.ContainsFunc(b.Waits, func(w Wait) bool { return w.Kind == kind })
}

func (t *Thread) halted() bool {
	return t.Activity == "" && slices.Contains([]string{"D", "T", "t"}, t.State)
}

func (s *search) doubtOfMembers(seen *SeenCause) string {
	selection, _ := FactsOf[struct {
		Collected []int `json:"collected"`
		Partial   []int `json:"partial"`
	}](s.Bundle, selectionSurface)
	switch {
	case len(selection.Partial) > 0:
		return fmt.Sprintf("PID %d could be read only in part", selection.Partial[0])
	case len(s.members) != len(selection.Collected):
		return "the later bundle does not link to its processes"
	}
	for _, m := range s.memberBundles {
		if !seen.Concerns(partyOf(&m.Subject)) {
			continue
		}
		// A wait with nobody at fault is not listed as a cause, and may be the same hang at an earlier stage.
		for _, is := range m.causes() {
			if kind := is.firstKind(); kind == seen.Cause.firstKind() {
				return is.Summary
			}
		}
		if id := indexSurfaces(m).failedOf("host.locks", "process.runtime", "process.wait_memory", "process.sockets"); id != "" {
			return fmt.Sprintf("%s of PID %d could not be read whole", id, m.Subject.PID)
		}
	}
	return ""
}

// failedOf returns the first of some surfaces whose read broke off.
func (x surfaceIndex) failedOf(ids ...string) string {
	for _, id := range ids {
		if slices.Contains([]Status{StatusTruncated, StatusIOError, StatusProviderAmbiguous}, x.status(id)) {
			return id
		}
	}
	return ""
}

func (s *search) doubtOfProcess(seen *SeenCause) string {
	was, verdict := &seen.Cause, valueOf(s.Diagnosis)
	if len(was.Waiters) > 0 && !was.Waiters[0].same(partyOf(&s.Subject)) {
		return "this is another process"
	}
	if verdict.Kind == "" || verdict.Kind == KindUnclassified && !s.outOf(was) {
		return cmp.Or(verdict.Summary, "the later bundle has no verdict")
	}
	for i, w := range was.Chain {
		if w.Waiter.PID != s.Subject.PID {
			continue
		}
		t := valueOf(s.thread(w.Waiter))
		if i == 0 && seen.Switches != 0 && t.Switches == seen.Switches && t.State != "R" && t.Activity == "" {
			return fmt.Sprintf("thread %d has not run since", t.TID)
		}
		for _, id := range w.Evidence {
			// The search for holders is seldom whole, and a wait shows without it.
			if status := s.index.status(id); status != "" && status != StatusOK && id != "host.holders" {
				return id + ", which showed the wait, is " + string(status)
			}
		}
	}
	return ""
}
