// Package kmsg counts the signs of trouble in records of the kernel log. It reads nothing itself, and
// imports only evidence, observe and redact.
package kmsg

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
)

// keepLatest is how many records of each sign a bundle quotes.
const keepLatest = 20

// Record is a parsed record.
type Record struct {
	Seq, AtUS uint64
	Text      string
	Signs     []string
}

// A sign is known by any of its phrases. Its control is a message as the kernel writes it.
type sign struct {
	name    string
	phrases []string
	control string
}

var signs = []sign{
	{"hung_task", []string{"blocked for more than", "blocked in I/O wait for more than"},
		"INFO: task control:1 blocked for more than 120 seconds."},
	{"io_error", []string{"I/O error", "critical medium error", "critical target error", "timeout error, dev"},
		"I/O error, dev control, sector 0 op 0x0:(READ) flags 0x0 phys_seg 1 prio class 2"},
	{"oom", []string{"invoked oom-killer", "ut of memory: Kill", "oom-kill:"},
		"Out of memory: Killed process 1 (control) total-vm:0kB"},
	{"nfs", []string{"not responding, still trying", "not responding, timed out"},
		"nfs: server control not responding, still trying"},
}

// Parse parses a record of /dev/kmsg (Documentation/ABI/testing/dev-kmsg):
// "PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;TEXT", then lines of key and value.
func Parse(data []byte) (Record, error) {
	line, _, _ := bytes.Cut(data, []byte("\n"))
	header, text, found := strings.Cut(string(line), ";")
	first, header, _ := strings.Cut(header, ",")
	second, header, _ := strings.Cut(header, ",")
	third, _, _ := strings.Cut(header, ",")
	if !found {
		return Record{}, errors.New("no record header")
	}
	priority, err1 := strconv.ParseUint(first, 10, 32)
	seq, err2 := strconv.ParseUint(second, 10, 64)
	at, err3 := strconv.ParseUint(third, 10, 64)
	if err := errors.Join(err1, err2, err3); err != nil {
		return Record{}, err
	}
	record := Record{Seq: seq, AtUS: at, Text: text}
	// Programs can write to the log too, but never under the kernel's own facility, 0.
	for _, s := range signs {
		if priority>>3 == 0 && slices.ContainsFunc(s.phrases, func(phrase string) bool { return strings.Contains(text, phrase) }) {
			record.Signs = append(record.Signs, s.name)
		}
	}
	return record, nil
}

// Count runs a parser over the records and then over one planted record for each sign. A count of
// zero means something only if the parser found that sign's planted record.
func Count(parse func([]byte) (Record, error), records iter.Seq[[]byte]) observe.LogCounts {
	counts := observe.LogCounts{Signs: make([]observe.LogSign, len(signs))}
	for data := range records {
		record, err := parse(data)
		if err != nil {
			counts.Unparsed++
			continue
		}
		if counts.Records++; counts.Records == 1 {
			counts.FirstSeq, counts.FromUS = record.Seq, record.AtUS
		}
		counts.LastSeq, counts.ToUS = record.Seq, record.AtUS
		for i, s := range signs {
			if found := &counts.Signs[i]; slices.Contains(record.Signs, s.name) {
				found.Count++
				quote := fmt.Sprintf("[%d.%06d] %s", record.AtUS/1e6, record.AtUS%1e6, record.Text)
				found.Latest = append(found.Latest[max(0, len(found.Latest)-keepLatest+1):], quote)
			}
		}
	}
	for i, s := range signs {
		for j, quote := range counts.Signs[i].Latest {
			counts.Signs[i].Latest[j] = redact.KernelLog(quote)
		}
		record, err := parse(controlRecord(s))
		counts.Signs[i].Name = s.name
		counts.Signs[i].ControlFound = err == nil && slices.Contains(record.Signs, s.name)
	}
	return counts
}

func controlRecord(s sign) []byte { return []byte("3,0,0,-;" + s.control + "\n") }

// Readings completes the reading of the log, and adds that of its negative control.
func Readings(log observe.Reading, counts observe.LogCounts) observe.Readings {
	if len(counts.Signs) == 0 || !log.Usable() {
		return observe.Readings{log}
	}
	control := observe.Reading{ID: observe.KernelLogControl, Source: "records planted in the parser's input", Outcome: observe.OK}
	log.Artifact = []byte{}
	for i, found := range counts.Signs[:min(len(signs), len(counts.Signs))] {
		for _, quote := range found.Latest {
			log.Artifact = fmt.Appendf(log.Artifact, "%s\t%s\n", found.Name, quote)
		}
		control.Artifact = append(control.Artifact, controlRecord(signs[i])...)
		if !found.ControlFound {
			control.Outcome = observe.Fail(evidence.StatusSelfError, "control_missed", "the log parser missed the planted record for "+found.Name)
		}
	}
	switch {
	case counts.Unparsed > 0:
		log.Outcome = observe.Fail(evidence.StatusIOError, "malformed", fmt.Sprintf("%d records did not parse", counts.Unparsed))
	case len(log.Artifact) == 0 && log.IsOK():
		log.Reason = "no_match"
	}
	observe.SetFacts(&log, counts)
	return observe.Readings{log, control}
}
