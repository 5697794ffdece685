package request

import (
	"strings"
	"testing"
	"time"
)

func TestSpansAsPeopleWriteThem(t *testing.T) {
	now := time.Date(2030, 1, 31, 12, 0, 0, 0, time.UTC)
	for text, ago := range map[string]time.Duration{
		"now": 0, "1.5h": 90 * time.Minute, "2h ago": 2 * time.Hour, "7d": 168 * time.Hour, "2030-01-31": 12 * time.Hour,
		"02:10": 590 * time.Minute, "13:00": 23 * time.Hour, "2D": 48 * time.Hour, "Yesterday": 36 * time.Hour,
		"2030-01-31 11:00": time.Hour, "2030-01-31 11:00:00 UTC": time.Hour, "2030-01-31T12:00:00+02:00": 2 * time.Hour,
	} {
		if span, err := ParseSpan(text, "", now); err != nil || now.Sub(span.Since) != ago || !span.Until.IsZero() {
			t.Errorf("%q: %+v, %v", text, span, err)
		}
	}
	for pair, want := range map[[2]string]string{{"5", ""}: "since is", {"", "-1h"}: "until is \"", {"1h", "2h"}: "until is before"} {
		if _, err := ParseSpan(pair[0], pair[1], now); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: %v", pair, err)
		}
	}
}

func TestTimesOfDayAreLocal(t *testing.T) {
	now := time.Date(2030, 1, 31, 2, 20, 0, 0, time.FixedZone("east", 3600))
	span, err := ParseSpan("02:10", "02:30", now)
	if err != nil || now.Sub(span.Since) != 10*time.Minute || span.Until.Sub(now) != 10*time.Minute {
		t.Errorf("%+v, %v", span, err)
	}
	if span, err := ParseSpan("01:10 utc", "", now); err != nil || now.Sub(span.Since) != 10*time.Minute {
		t.Errorf("%+v, %v", span, err)
	}
}

func FuzzParseSpan(f *testing.F) {
	f.Add("7d", "2030-01-31 11:00")
	f.Fuzz(func(t *testing.T, since, until string) {
		if span, err := ParseSpan(since, until, time.Now()); err == nil && !span.Until.IsZero() && span.Until.Before(span.Since) {
			t.Errorf("%+v", span)
		}
	})
}
