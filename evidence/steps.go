package evidence

import (
	"slices"
	"strings"
	"sync"
	"unicode"
)

// step says what can show a receipt of the built-in contract. It is not in the contract, because a bundle names its
// contract by digest, and earlier releases must go on verifying what this one seals.
type step struct {
	// layer is the system that witnesses the step. What one layer said does not show a step of a later one.
	layer int
	// apart holds the steps of its own layer whose evidence cannot show it either.
	apart []string
	// after holds the steps that cannot happen later than it.
	after []string
	// reads holds the collector's surfaces that can show it.
	reads []string
	// A surface whose name has one of the foreign words, and no word that starts like one of own, is about another step.
	foreign, own []string
}

var steps = sync.OnceValue(func() map[string]step {
	const (
		standIns = "checks pull pr merge merged replicas count heartbeat uptime firing"
		alerting = "prometheus firing alertmanager route"
	)
	all, layer := map[string]step{}, 0
	add := func(kinds, foreign, own string, s step) {
		s.layer, s.foreign, s.own = layer, strings.Fields(foreign), strings.Fields(own)
		for _, kind := range strings.Fields(kinds) {
			all[kind] = s
		}
	}
	next := func(kinds, foreign, own string, s step) {
		layer++
		add(kinds, foreign, own, s)
	}
	after := func(kinds ...string) step { return step{after: kinds} }

	next("prometheus_firing", "", "", step{})
	next("alertmanager_receipt route", "prometheus firing", "alertmanager route amtool", after("prometheus_firing"))
	next("receiver_delivery", alerting, "deliver receiver webhook pager", after("prometheus_firing"))
	next("acknowledgement", alerting+" delivery delivered", "ack", after("prometheus_firing", "receiver_delivery"))

	next("checks_green exact_head_base policy_guards_generation shadow_row app_only_admission review_threads_holds "+
		"classifier_lane writer_eligibility claim build terminal_classify disposition journal", "", "", step{})
	add("execute", "", "", after("build"))
	add("tests_at_head mutation_proof", "pull pr replicas heartbeat", "test mutation check ci log run", step{})
	add("merge_receipt", "checks tests replicas heartbeat", "merge main commit",
		step{apart: []string{"checks_green", "tests_at_head", "mutation_proof", "build", "execute"}})
	next("provider_receipt", "", "", after("execute"))
	next("consumer_acceptance", "", "", after("execute", "provider_receipt"))
	next("natural_finalizer", standIns, "finaliz", step{})
	next("writer_conversion", standIns, "writer conver", after("natural_finalizer"))
	next("post_merge_sentinel", standIns, "sentinel post", after("merge_receipt"))

	next("live_identity", standIns, "live identity image version revision build",
		step{reads: []string{"process.exe", "process.maps", "process.cmdline"}})
	next("restore_proof integrity_proof", standIns, "restor integrity checksum scrub fsck verif backup", step{})
	next("cause_absent", "", "", step{})
	next("recurrence_control", standIns, "recur control rule guard limit timeout watchdog monitor config", step{})
	return all
})

// foreignWord returns the word by which a name is about another step, if it has one.
func (s step) foreignWord(name string) (found string) {
	for word := range strings.FieldsFuncSeq(strings.ToLower(name), func(r rune) bool { return !unicode.IsLetter(r) }) {
		if slices.ContainsFunc(s.own, func(start string) bool { return strings.HasPrefix(word, start) }) {
			return ""
		}
		if slices.Contains(s.foreign, word) {
			found = word
		}
	}
	return found
}
