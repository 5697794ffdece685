package surfaces

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/internal/observe"
)

// parseLines parses a file with one record a line. A last line without its newline was cut by a
// limit, and is left out. A line that does not parse is an error, which comes with all the others.
func parseLines[T any](data []byte, parse func(line string) (T, error)) (records []T, first error) {
	number := 0
	if lines := bytes.Count(data, []byte("\n")); lines > 0 {
		records = make([]T, 0, lines)
	}
	for line := range strings.Lines(string(data)) {
		line, whole := strings.CutSuffix(line, "\n")
		if number++; !whole {
			break
		}
		record, err := parse(line)
		if err == nil {
			records = append(records, record)
		} else if first == nil {
			first = fmt.Errorf("line %d: %w", number, err)
		}
	}
	return records, first
}

// numbers parses several fields and remembers the first that was no number.
type numbers struct{ err error }

func (n *numbers) uint(text string, base int) uint64 {
	value, err := strconv.ParseUint(text, base, 64)
	if n.err == nil {
		n.err = err
	}
	return value
}

func (n *numbers) int(text string) int {
	value, err := strconv.Atoi(text)
	if n.err == nil {
		n.err = err
	}
	return value
}

// hexDevice converts the "fd:01" of maps and locks to the "253:1" of mountinfo.
func (n *numbers) hexDevice(major, minor string) string {
	return observe.Device(n.uint(major, 16), n.uint(minor, 16))
}

// keyValue returns the value of a line "key value" or "key: value" in a file of such lines.
func keyValue(data []byte, key string) string {
	for line := range strings.Lines(string(data)) {
		if fields := strings.Fields(line); len(fields) >= 2 && strings.TrimSuffix(fields[0], ":") == key {
			return fields[1]
		}
	}
	return ""
}
