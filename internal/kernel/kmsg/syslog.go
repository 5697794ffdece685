package kmsg

import (
	"bytes"
	"fmt"
	"iter"
	"regexp"
	"strconv"
)

// FromSyslog turns what syslog(2) returns, lines of "<PRIORITY>[SECONDS.MICROSECONDS] TEXT", into records for Parse.
// The call gives no sequence numbers, and no times if printk.time is off: those are 0.
func FromSyslog(log []byte) iter.Seq[[]byte] {
	prefix := regexp.MustCompile(`^<(\d{1,4})>(?:\[ *(\d{1,12})\.(\d{6})\] ?)?`)
	return func(yield func([]byte) bool) {
		for line := range bytes.Lines(log) {
			var record []byte // an empty one does not parse, and is counted as such
			if m := prefix.FindSubmatch(line); m != nil {
				at, _ := strconv.ParseUint(string(m[2])+string(m[3]), 10, 64) // absent is zero
				record = fmt.Appendf(nil, "%s,0,%d,-;", m[1], at)
				record = appendEscaped(record, bytes.TrimSuffix(line[len(m[0]):], []byte("\n")))
			}
			if !yield(record) {
				return
			}
		}
	}
}

// appendEscaped escapes text as /dev/kmsg does.
func appendEscaped(record, text []byte) []byte {
	for _, c := range text {
		if c < ' ' || c >= 127 || c == '\\' {
			record = fmt.Appendf(record, `\x%02x`, c)
		} else {
			record = append(record, c)
		}
	}
	return record
}
