package explain

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/kernel/kmsg"
	"github.com/procwitness/procwitness/internal/observe"
)

func TestAbsenceNeedsAWorkingParser(t *testing.T) {
	edit := func(change func(*kmsg.Record)) func([]byte) (kmsg.Record, error) {
		return func(data []byte) (kmsg.Record, error) {
			record, err := kmsg.Parse(data)
			change(&record)
			return record, err
		}
	}
	const quiet = "6,1,100,-;all is well\n"
	cut := observe.Fail(evidence.StatusTruncated, observe.ReasonLimit, "overwritten")
	for name, c := range map[string]struct {
		parse  func([]byte) (kmsg.Record, error)
		log    []string
		read   observe.Outcome
		absent string
	}{
		"a quiet log":              {kmsg.Parse, []string{quiet}, observe.OK, "hung_task io_error oom nfs"},
		"an I/O error":             {kmsg.Parse, []string{"3,1,100,-;I/O error, dev sda\n"}, observe.OK, "hung_task oom nfs"},
		"a parser that is blind":   {edit(func(r *kmsg.Record) { r.Signs = nil }), []string{quiet}, observe.OK, ""},
		"one that misses one sign": {edit(func(r *kmsg.Record) { r.Signs = slices.DeleteFunc(r.Signs, func(s string) bool { return s == "oom" }) }), []string{quiet}, observe.OK, ""},
		"one that fails":           {func([]byte) (kmsg.Record, error) { return kmsg.Record{}, errors.New("broken") }, []string{quiet}, observe.OK, ""},
		"a malformed record":       {kmsg.Parse, []string{quiet, "garbage"}, observe.OK, ""},
		"a log that was cut":       {kmsg.Parse, []string{quiet}, cut, ""},
		"an empty log":             {kmsg.Parse, nil, observe.OK, ""},
	} {
		var log [][]byte
		for _, record := range c.log {
			log = append(log, []byte(record))
		}
		counts, b := kmsg.Count(c.parse, slices.Values(log)), &evidence.Bundle{}
		for _, r := range kmsg.Readings(observe.Reading{ID: observe.KernelLog, Outcome: c.read}, counts) {
			b.Surfaces = append(b.Surfaces, evidence.Surface{ID: r.ID, Status: r.Status})
		}
		newConclusion(b, "").claimKernelLog(counts)
		var absent []string
		for _, claim := range b.Claims {
			if claim.Type == evidence.Absence {
				absent = append(absent, strings.TrimPrefix(claim.ID, "kernel_log.absent."))
			}
		}
		if got := strings.Join(absent, " "); got != c.absent {
			t.Errorf("%s: got the absences %q, want %q", name, got, c.absent)
		}
	}
}
