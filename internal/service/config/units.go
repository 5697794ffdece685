package config

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/common/model"
)

const day = 24 * time.Hour

type unitError struct{ text, wanted string }

func (e *unitError) Error() string { return fmt.Sprintf("%.40q is not %s", e.text, e.wanted) }

// Duration is written as in Go ("1.5s", "1h30m") or as in Prometheus ("30d", "2w").
type Duration struct{ time.Duration }

// UnmarshalText refuses a bare number other than 0, whose unit would be a guess.
func (d *Duration) UnmarshalText(text []byte) error {
	compact := strings.Join(strings.Fields(string(text)), "")
	value, err := time.ParseDuration(compact)
	if err != nil {
		var long model.Duration
		long, err = model.ParseDuration(compact)
		value = time.Duration(long)
	}
	if err != nil || value < 0 {
		return &unitError{string(text), `a duration such as "500ms", "30s", "10m", "12h" or "30d"`}
	}
	d.Duration = value
	return nil
}

// Size is a number of bytes, written as "500MB" or "1GiB".
type Size struct{ Bytes int64 }

// UnmarshalText refuses commas, which are decimal points to some and not to others.
func (s *Size) UnmarshalText(text []byte) error {
	value, err := humanize.ParseBytes(strings.TrimSpace(string(text)))
	if err != nil || value > math.MaxInt64 || strings.Contains(string(text), ",") {
		return &unitError{string(text), `a size such as "500MB" or "1.5GiB"`}
	}
	s.Bytes = int64(value)
	return nil
}

func (s Size) String() string { return strconv.FormatInt(s.Bytes, 10) + " bytes" }
