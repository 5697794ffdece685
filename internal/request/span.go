package request

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/prometheus/common/model"
)

// Span is a stretch of time. A zero time leaves that end open.
type Span struct{ Since, Until time.Time }

// ParseSpan reads two times as people write them. Its errors begin with the word since or until.
func ParseSpan(since, until string, now time.Time) (span Span, err error) {
	if span.Since, err = parseMoment("since", since, now); err != nil {
		return Span{}, err
	}
	if span.Until, err = parseMoment("until", until, now); err != nil {
		return Span{}, err
	}
	if !span.Until.IsZero() && span.Until.Before(span.Since) {
		return Span{}, errors.New("until is before since")
	}
	return span, nil
}

func parseMoment(name, given string, now time.Time) (time.Time, error) {
	text := strings.TrimSpace(given)
	switch text {
	case "":
		return time.Time{}, nil
	case "now":
		return now, nil
	}
	compact := strings.ReplaceAll(strings.TrimSuffix(text, " ago"), " ", "")
	if ago, err := time.ParseDuration(compact); err == nil && ago >= 0 {
		return now.Add(-ago), nil
	}
	if ago, err := model.ParseDuration(compact); err == nil {
		return now.Add(-time.Duration(ago)), nil
	}
	text = strings.Replace(strings.TrimSuffix(text, " UTC"), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if at, err := time.Parse(layout, text); err == nil {
			return at, nil
		}
	}
	return time.Time{}, fmt.Errorf(`%s is %.40q, and must be a duration such as 2h or 7d, or a time such as "2030-01-31 14:00"`, name, given)
}
