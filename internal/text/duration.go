package text

import (
	"fmt"
	"time"
)

// Duration words how long something has lasted, rounded down to what a person would say.
func Duration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Second:
		return fmt.Sprint(d.Milliseconds(), " ms")
	case d < 10*time.Second:
		return fmt.Sprintf("%.1f s", d.Truncate(time.Second/10).Seconds())
	case d < 2*time.Minute:
		return fmt.Sprint(int64(d/time.Second), " s")
	case d < 2*time.Hour:
		return fmt.Sprint(int64(d/time.Minute), " min")
	case d < 2*day:
		return fmt.Sprint(int64(d/time.Hour), " h")
	}
	return fmt.Sprint(int64(d/day), " days")
}
