package surfaces

import (
	"errors"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/internal/observe"
)

// limit is a resource limit. Its values are decimal strings, or "unlimited".
type limit struct {
	Name string `json:"name"`
	Soft string `json:"soft"`
	Hard string `json:"hard"`
}

type limitsFacts struct {
	Limits []limit `json:"limits"`
}

var limitsFile = processFile{
	id: observe.Limits, name: "limits", limit: 64 << 10,
	parse: func(p *observe.Process, r *observe.Reading) error {
		limits, err := parseLimits(r.Artifact)
		for _, l := range limits {
			if l.Name == "Max open files" {
				p.FileLimit, _ = strconv.Atoi(l.Soft) // "unlimited" is no limit, as 0 is
			}
		}
		observe.SetFacts(r, limitsFacts{limits})
		return err
	},
}

// parseLimits parses /proc/PID/limits (fs/proc/base.c), whose names are padded to 25 columns.
func parseLimits(data []byte) ([]limit, error) {
	const nameWidth = 25
	_, rows, _ := strings.Cut(string(data), "\n")
	return parseLines([]byte(rows), func(line string) (limit, error) {
		values := strings.Fields(line[min(nameWidth, len(line)):])
		if len(values) < 2 {
			return limit{}, errors.New("no soft and hard limit")
		}
		return limit{cell(strings.TrimSpace(line[:nameWidth])), cell(values[0]), cell(values[1])}, nil
	})
}
