package surfaces

import (
	"errors"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

const pressureDir = "/proc/pressure/"

var pressureSource = source{id: observe.Pressure, from: pressureDir + "*", when: forHost, whyEmpty: "empty_file", read: readPressure}

func readPressure(rd *read) observe.Outcome {
	paths := []string{pressureDir + "cpu", pressureDir + "memory", pressureDir + "io"}
	facts, outcome := evidence.PressureFacts{}, observe.OK
	for i, file := range rd.fetch(rd.ctx, nil, 0, observe.Pressure, 4096, paths...) {
		stalls, err := parsePressure(strings.TrimPrefix(paths[i], pressureDir), file.Data)
		outcome = worse(worse(outcome, file.Outcome), observe.OutcomeOf(err))
		facts.Stalls = append(facts.Stalls, stalls...)
		rd.out.Artifact = appendFile(rd.out.Artifact, paths[i], file.Data)
	}
	observe.SetFacts(&rd.out, facts)
	if outcome.Status == evidence.StatusNotFound {
		return observe.Fail(evidence.StatusUnsupported, "not_in_this_kernel", "pressure accounting is off; boot with psi=1")
	}
	return outcome
}

// appendFile adds a file to an artifact that holds several.
func appendFile(text []byte, path string, data []byte) []byte {
	if len(data) == 0 {
		return text
	}
	return append(append(text, "==> "+cell(path)+" <==\n"...), data...)
}

// parsePressure parses a file of /proc/pressure (kernel/sched/psi.c).
func parsePressure(resource string, data []byte) ([]evidence.Stall, error) {
	return parseLines(data, func(line string) (evidence.Stall, error) {
		fields := strings.Fields(line)
		if len(fields) != 5 || fields[0] != "some" && fields[0] != "full" {
			return evidence.Stall{}, errors.New("not a line of averages")
		}
		var n numbers
		s := evidence.Stall{Resource: resource, Scope: fields[0], TotalUS: n.uint(strings.TrimPrefix(fields[4], "total="), 10)}
		for i, average := range []*float64{&s.Avg10, &s.Avg60, &s.Avg300} {
			_, text, _ := strings.Cut(fields[i+1], "=")
			if *average, _ = strconv.ParseFloat(text, 64); text == "" || strings.Trim(text, "0123456789.") != "" || *average > 1000 {
				return evidence.Stall{}, errors.New("an average is no percentage")
			}
		}
		return s, n.err
	})
}
