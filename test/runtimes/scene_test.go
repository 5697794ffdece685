package runtimes_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
)

// outcome is what a verdict must come to.
type outcome uint8

const (
	deadlocked outcome = iota
	atFault            // stuck, with its own process as the culprit
	notAtRest          // neither idle nor running
	blameless          // nobody is at fault
	atRest             // idle or running
)

// scene is a case of a script, with the right answer.
type scene struct {
	name string
	want outcome
	// says are patterns for the first screen of the report. "@X" stands for the line that is marked "# at: X".
	says []string
	// moves says that some thread never comes to rest.
	moves bool
}

// marked returns "file:line" for the line of a script that is marked "# at: NAME".
func marked(t *testing.T, script, name string) string {
	t.Helper()
	source, err := os.ReadFile(script)
	if err != nil {
		t.Fatal(err)
	}
	line := slices.IndexFunc(strings.Split(string(source), "\n"), func(s string) bool { return strings.HasSuffix(s, "# at: "+name) })
	if line < 0 {
		t.Fatalf("%s has no mark %s", script, name)
	}
	return fmt.Sprintf("%s:%d", filepath.Base(script), line+1)
}

func (s scene) check(t *testing.T, script string, b *evidence.Bundle, report string) {
	t.Helper()
	const firstScreen = 30
	d := b.Diagnosis
	rests := d.Kind == evidence.KindIdle || d.Kind == evidence.KindRunning
	blamesItself := len(d.Culprits) > 0 && !slices.ContainsFunc(d.Culprits, func(h evidence.Holder) bool { return h.PID != b.Subject.PID })
	right := map[outcome]bool{
		deadlocked: d.Cycle && blamesItself,
		atFault:    !rests && blamesItself,
		notAtRest:  !rests && !d.Cycle,
		blameless:  len(d.Culprits) == 0 && !d.Cycle,
		atRest:     rests && len(d.Culprits) == 0,
	}
	if !right[s.want] {
		t.Errorf("the verdict is %s, with the culprits %v: %s", d.Kind, d.Culprits, d.Summary)
	}
	lines := strings.Split(report, "\n")
	screen := strings.Join(lines[:min(len(lines), firstScreen)], "\n")
	for _, pattern := range s.says {
		pattern = regexp.MustCompile(`@\w+`).ReplaceAllStringFunc(pattern, func(mark string) string {
			return regexp.QuoteMeta("(" + marked(t, script, mark[1:]) + ")")
		})
		if !regexp.MustCompile(pattern).MatchString(screen) {
			t.Errorf("the first screen lacks /%s/", pattern)
		}
	}
}
