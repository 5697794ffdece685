package surfaces

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// stall is a line of a pressure file: the share of time, in percent, in which some or all tasks
// waited for a resource.
type stall struct {
	Resource string  `json:"resource"`
	Scope    string  `json:"scope"` // "some" or "full"
	Avg10    float64 `json:"avg10"`
	Avg60    float64 `json:"avg60"`
	Avg300   float64 `json:"avg300"`
	TotalUS  uint64  `json:"total_us,string"`
}

type pressureFacts struct {
	Stalls []stall `json:"stalls"`
}

func (r *Reader) pressure(ctx context.Context, w *observe.World) {
	const dir = "/proc/pressure/"
	end := stopwatch(observe.Pressure, dir+"*")
	paths := []string{dir + "cpu", dir + "memory", dir + "io"}
	var (
		text    []byte
		facts   pressureFacts
		outcome = observe.OK
	)
	for i, file := range r.fetch(ctx, nil, 0, observe.Pressure, 4096, paths...) {
		stalls, err := parsePressure(strings.TrimPrefix(paths[i], dir), file.Data)
		outcome = worse(worse(outcome, file.Outcome), observe.OutcomeOf(err))
		facts.Stalls = append(facts.Stalls, stalls...)
		text = appendFile(text, paths[i], file.Data)
	}
	if outcome.Status == evidence.StatusNotFound {
		outcome = observe.Fail(evidence.StatusUnsupported, "not_in_this_kernel", "pressure accounting is off; boot with psi=1")
	}
	reading := end(outcome)
	attach(&reading, text, "empty_file")
	observe.SetFacts(&reading, facts)
	w.Readings.Put(reading)
}

// appendFile adds a file to an artifact that holds several.
func appendFile(text []byte, path string, data []byte) []byte {
	if len(data) == 0 {
		return text
	}
	return append(append(text, "==> "+cell(path)+" <==\n"...), data...)
}

// parsePressure parses a file of /proc/pressure (kernel/sched/psi.c).
func parsePressure(resource string, data []byte) ([]stall, error) {
	return parseLines(data, func(line string) (stall, error) {
		fields := strings.Fields(line)
		if len(fields) != 5 || fields[0] != "some" && fields[0] != "full" {
			return stall{}, errors.New("not a line of averages")
		}
		var n numbers
		s := stall{Resource: resource, Scope: fields[0], TotalUS: n.uint(strings.TrimPrefix(fields[4], "total="), 10)}
		for i, average := range []*float64{&s.Avg10, &s.Avg60, &s.Avg300} {
			_, text, _ := strings.Cut(fields[i+1], "=")
			if *average, _ = strconv.ParseFloat(text, 64); text == "" || strings.Trim(text, "0123456789.") != "" || *average > 1000 {
				return stall{}, errors.New("an average is no percentage")
			}
		}
		return s, n.err
	})
}
