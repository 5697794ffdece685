package request

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// Span is a stretch of time. A zero time leaves that end open.
type Span struct{ Since, Until time.Time }

// ParseSpan reads two times as people write them. One without a zone is in that of now. Its errors begin with the word
// since or until.
func ParseSpan(since, until string, now time.Time) (span Span, err error) {
	if span.Since, _, err = parseMoment("since", since, now); err != nil {
		return Span{}, err
	}
	var timeOfDay bool
	if span.Until, timeOfDay, err = parseMoment("until", until, now); err != nil {
		return Span{}, err
	}
	if timeOfDay && span.Until.Before(span.Since) { // at 02:20, "02:10 to 02:30" is about tonight
		span.Until = span.Until.AddDate(0, 0, 1)
	}
	if !span.Until.IsZero() && span.Until.Before(span.Since) {
		return Span{}, errors.New("until is before since")
	}
	return span, nil
}

// parseMoment takes a time of day for the last time that the clock showed it.
func parseMoment(name, given string, now time.Time) (at time.Time, timeOfDay bool, err error) {
	text, inUTC := strings.CutSuffix(strings.ToUpper(strings.TrimSpace(given)), " UTC")
	if inUTC {
		now = now.UTC()
	}
	today := func(hour, minute, second int) time.Time {
		return time.Date(now.Year(), now.Month(), now.Day(), hour, minute, second, 0, now.Location())
	}
	switch text {
	case "":
		return time.Time{}, false, nil
	case "NOW":
		return now, false, nil
	case "TODAY":
		return today(0, 0, 0), false, nil
	case "YESTERDAY":
		return today(0, 0, 0).AddDate(0, 0, -1), false, nil
	}
	// A bare number could be seconds, an hour or a year.
	if ago, err := ParseDuration(strings.TrimSuffix(text, " AGO")); err == nil && (ago == 0 || strings.Trim(text, "0123456789.") != "") {
		return now.Add(-ago), false, nil
	}
	for _, layout := range []string{time.TimeOnly, "15:04"} {
		if clock, err := time.Parse(layout, text); err == nil {
			if at = today(clock.Clock()); at.After(now) {
				at = at.AddDate(0, 0, -1)
			}
			return at, true, nil
		}
	}
	text = strings.Replace(text, " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if at, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return at, false, nil
		}
	}
	return at, false, fmt.Errorf(`%s is %.40q, and must be a duration such as 2h or 7d, or a time such as 02:10 or "2030-01-31 14:00"`, name, given)
}
