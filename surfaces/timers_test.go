package surfaces

import (
	"bytes"
	"fmt"
	"testing"
)

func timerEntry(signal int, notify string, clock int) string {
	return fmt.Sprintf("ID: 0\nsignal: %d/0000000000000000\nnotify: %s/pid.812\nClockID: %d\n", signal, notify, clock)
}

func TestHasAlarmTimer(t *testing.T) {
	for text, want := range map[string]bool{
		"":                           false,
		timerEntry(14, "signal", 1):  true,
		timerEntry(14, "none", 1):    false,
		timerEntry(14, "signal", -6): false,
		timerEntry(14, "signal", 2) + timerEntry(27, "signal", 0): false,
		timerEntry(27, "signal", 0) + timerEntry(14, "signal", 0): true,
	} {
		if got := hasAlarmTimer([]byte(text)); got != want {
			t.Errorf("%q: got %t", text, got)
		}
	}
}

func FuzzTimers(f *testing.F) {
	f.Add([]byte(timerEntry(14, "signal", 1)))
	f.Fuzz(func(t *testing.T, data []byte) {
		if hasAlarmTimer(data) && !bytes.Contains(data, []byte("signal: 14/")) {
			t.Error("an alarm without its signal")
		}
	})
}
