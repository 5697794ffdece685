package surfaces

import (
	"errors"
	"strings"

	"github.com/procwitness/procwitness/internal/observe"
)

// ParseDescriptors reads the artifact of process.fds back: each descriptor's number, flags, inode and locks, and its
// target, which stays escaped.
func ParseDescriptors(artifact []byte) ([]observe.Descriptor, error) {
	return parseLines(artifact, func(line string) (d observe.Descriptor, err error) {
		cells := strings.Split(line, "\t")
		if len(cells) != 3 {
			return d, errors.New("a descriptor has other than 3 columns")
		}
		var n numbers
		d.FD, d.Target = n.int(cells[0]), cells[1]
		for field := range strings.FieldsSeq(cells[2]) {
			switch key, value, _ := strings.Cut(field, "="); key {
			case "flags":
				d.Flags = uint32(n.uint(value, 8))
			case "ino":
				d.Inode = n.uint(value, 10)
			case "lock":
				// CLASS,write:BOOL,pid:PID,MAJOR:MINOR:INODE,START-END
				parts := strings.Split(value, ",")
				if len(parts) != 5 {
					return d, errors.New("a lock has other than 5 parts")
				}
				major, rest, _ := strings.Cut(parts[3], ":")
				minor, inode, _ := strings.Cut(rest, ":")
				start, end, _ := strings.Cut(parts[4], "-")
				d.Locks = append(d.Locks, observe.Lock{
					Class: parts[0], Write: parts[1] == "write:true", PID: n.int(strings.TrimPrefix(parts[2], "pid:")),
					Device: major + ":" + minor, Inode: n.uint(inode, 10), Start: int64(n.uint(start, 10)), End: int64(n.uint(end, 10)),
				})
			}
		}
		return d, n.err
	})
}

// ParseLocks reads the artifact of host.locks back.
func ParseLocks(artifact []byte) ([]observe.Lock, error) { return parseLines(artifact, parseLock) }
