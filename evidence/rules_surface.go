package evidence

import (
	"bytes"
	"maps"
	"slices"
	"strings"
)

func (k *checker) surfaceRules() {
	seen, known := make(map[string]bool, len(k.b.Surfaces)), statuses()
	for i := range k.b.Surfaces {
		s, where := &k.b.Surfaces[i], at("surfaces", i)
		k.uniqueID("surface.id", where.at("id"), s.ID, seen)
		k.written("surface.source", where.at("source"), s.Source, "name the file, command or URL that was read")
		k.written("surface.authority", where.at("authority"), s.Authority, "name the system that this evidence comes from")
		if k.oneOf("surface.status", where.at("status"), string(s.Status), known) && s.Status != StatusOK {
			k.written("surface.reason", where.at("reason"), s.Reason, "say why the status is "+string(s.Status))
		}
		if s.DurationUS < 0 || s.DeadlineUS <= 0 {
			k.add("surface.timing", where, "deadline_us is not positive, or duration_us is negative", "give the read's deadline and duration, in microseconds")
		}
		if len(s.Facts) > 0 && s.Facts.Kind() != '{' {
			k.add("surface.facts", where.at("facts"), "the facts are not an object", "give an object, or leave them out")
		}
		// What a per-thread surface gave is in the threads.
		inThreads := strings.HasPrefix(s.ID, "thread.") && len(k.b.Threads)+len(k.b.Related) > 0
		if s.Status == StatusOK && !s.hasOutput() && blank(s.Reason) && !inThreads {
			k.add("surface.output", where, "the surface is ok but has no output, and missing output is never clean", "give an artifact or facts, or a reason why it is empty")
		}
		if s.Status == StatusUnreapedHelper && len(k.b.LeakedHelpers) == 0 {
			k.add("surface.leak", where.at("status"), "a helper was not reaped, but none is recorded", "describe it in /leaked_helpers")
		}
		if s.Status == StatusOK && k.surfaces.raced(s.ID) {
			k.add("surface.race", where.at("status"), "the surface is ok, but its process changed identity", "mark it identity_race")
		}
	}
	for i, leak := range k.b.LeakedHelpers {
		if leak.PID <= 0 || blank(leak.Surface) || blank(leak.Signal) {
			k.add("leak.record", at("leaked_helpers", i), "the record is not whole", "give the helper's pid and start_ticks, its target, the surface, the signal and the time")
		}
	}
}

// hasOutput takes an artifact that could not be measured for output, as it has a violation of its own.
func (s *Surface) hasOutput() bool {
	return s.Artifact != nil && (s.Artifact.Bytes > 0 || s.Artifact.Digest == "") || len(bytes.Trim(s.Facts, "{} \t\r\n")) > 0
}

func (s *Surface) whole() bool {
	return s.Status == StatusOK && (s.Artifact == nil || !s.Artifact.Truncated)
}

func (t *Thread) observed() bool { return t.State != "" || t.Activity == ActivityExited }

func (k *checker) processes() {
	pid := 0
	if kind := k.b.Subject.Kind; kind == SubjectProcess || kind == SubjectThread {
		pid = k.b.Subject.PID
	}
	k.threads(at("threads"), k.b.Threads, pid, "")
	for i := range k.b.Related {
		r, where := &k.b.Related[i], at("related", i)
		if r.PID <= 0 || blank(r.BootID) {
			k.add("related.identity", where, "the process is not pinned", "give its pid, start_ticks, uid and boot_id")
		}
		suffix := "@" + itoa(r.PID)
		if k.oneOf("related.recheck", where.at("recheck"), string(r.Recheck), statuses()) &&
			(r.Recheck == StatusIdentityRace) != (k.surfaces.status(recheckSurface+suffix) == StatusIdentityRace) {
			k.add("related.recheck", where.at("recheck"), "this disagrees with the surface "+recheckSurface+suffix, "record a race in both")
		}
		k.threads(where.at("threads"), r.Threads, r.PID, suffix)
	}
	for i, stack := range k.b.Stacks {
		if stack.End == "" {
			k.add("stack.end", at("stacks", i, "end"), "the stack does not say why it ends", `give "complete", or what cut it short`)
		}
	}
}

// threads checks the threads of the process pid, or of any if pid is 0. It builds a pointer only for
// a violation, as there can be very many threads.
func (k *checker) threads(where pointer, threads []Thread, pid int, suffix string) {
	seen := make(map[Waiter]struct{}, len(threads))
	for i := range threads {
		t := &threads[i]
		if _, twice := seen[Waiter{t.PID, t.TID}]; twice || t.PID <= 0 || t.TID <= 0 || pid > 0 && t.PID != pid {
			k.add("thread.identity", where.at(i), "the thread lacks its IDs, appears twice, or belongs to another process", "list each thread once; those of other processes go in /related")
		}
		seen[Waiter{t.PID, t.TID}] = struct{}{}
		if t.Activity != "" && t.Activity != ActivityRan && t.Activity != ActivityExited {
			k.oneOf("thread.activity", where.at(i, "activity"), string(t.Activity), activities())
		}
		if k.noSuchStack(t.KernelStack) || k.noSuchStack(t.UserStack) {
			k.add("thread.stack", where.at(i), "kernel_stack or user_stack is not an index into /stacks", "give an index, or null")
		}
		if !k.statusesHold(t, suffix) {
			k.threadStatuses(where.at(i, "status"), t, suffix)
		}
	}
}

func (k *checker) noSuchStack(index *int) bool {
	return index != nil && (*index < 0 || *index >= len(k.b.Stacks))
}

func (k *checker) statusHolds(status Status, surfaceID string) bool {
	rank := k.c.rank(status)
	return rank > 0 && k.c.rank(k.surfaces.status(surfaceID)) >= rank
}

func (k *checker) statusesHold(t *Thread, suffix string) bool {
	for id, status := range t.Status {
		if !k.statusHolds(status, id+suffix) {
			return false
		}
	}
	return true
}

func (k *checker) threadStatuses(where pointer, t *Thread, suffix string) {
	for _, id := range slices.Sorted(maps.Keys(t.Status)) {
		status := t.Status[id]
		if k.oneOf("thread.status", where.at(id), string(status), statuses()[1:]) &&
			k.cited("thread.status", where.at(id), id+suffix) != nil && !k.statusHolds(status, id+suffix) {
			k.add("thread.worst_status", where.at(id), "the thread's read is "+string(status)+", but the surface says "+quote(k.surfaces.status(id+suffix)), "give the surface the worst status of its threads")
		}
	}
}

// waits leaves the kinds of wait open, so that this version can verify what a later one collects.
func (k *checker) waits() {
	for i := range k.b.Waits {
		w := &k.b.Waits[i]
		if w.Waiter.PID <= 0 || !isName(string(w.Kind)) {
			k.add("wait.edge", at("waits", i), "the wait has no waiter or no kind", `give both; the kind may be "unclassified"`)
		}
		for j, id := range w.Evidence {
			if k.surfaces[id] == nil {
				k.cited("wait.evidence", at("waits", i, "evidence", j), id)
			}
		}
	}
}

func (k *checker) diagnosis(partial bool) {
	d := k.b.Diagnosis
	if d == nil {
		return
	}
	if blank(d.Summary) || !isName(string(d.Kind)) {
		k.add("diagnosis.verdict", at("diagnosis"), "the diagnosis has no summary or no kind", "give both, or leave the diagnosis out")
	}
	if partial && (d.Kind == KindIdle || d.Kind == KindRunning) {
		k.add("diagnosis.partial", at("diagnosis", "kind"), "a partial bundle cannot show that its subject is "+string(d.Kind), `use "unclassified", and open the summary with what was not read`)
	}
	for i, index := range d.Chain {
		if index < 0 || index >= len(k.b.Waits) {
			k.add("diagnosis.chain", at("diagnosis", "chain", i), itoa(index)+" is not an index into /waits", "list the waits behind the verdict")
		}
	}
}
