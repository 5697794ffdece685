package request

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/model"
)

// ParseDuration reads a duration that is not negative, as people write it: 5 for seconds, 1.5h, 7d or 1h 30m.
func ParseDuration(given string) (time.Duration, error) {
	text := strings.ToLower(strings.Join(strings.Fields(given), ""))
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	if d, err := time.ParseDuration(text); err == nil && d >= 0 {
		return d, nil
	}
	if d, err := model.ParseDuration(text); err == nil {
		return time.Duration(d), nil
	}
	return 0, errors.New("it is not a duration such as 5, 500ms, 90m or 7d")
}
