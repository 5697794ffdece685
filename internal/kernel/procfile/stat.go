package procfile

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/procwitness/procwitness/internal/redact"
)

// Flags of Stat, from include/linux/sched.h.
const (
	FlagForkNoExec = 0x00000040
	FlagKernel     = 0x00200000
	flagIOWorker   = 0x00000010
)

// Tick is the unit of the times in /proc.
const Tick = 10 * time.Millisecond

// Stat is what procwitness uses of /proc/PID/stat.
type Stat struct {
	Name  string
	State byte
	PPID  int
	// Group is its process group, and Foreground the one that its controlling terminal serves.
	Group, Foreground int
	Terminal          string // "/dev/pts/3", or empty if it has none
	Flags             uint64
	Threads           int
	StartTicks        uint64
	MajorFaults       uint64
	CPUTime           time.Duration // in user code and in the kernel
	// Image is startcode, endcode and startstack, which exec changes.
	Image [3]uint64
	CPU   int // the one that it last ran on
}

// NoUserSide reports whether a task with these flags never runs user code. Before Linux 5.10 the flag of an
// io_uring worker marked a thread that runs a virtual CPU, so the name must agree.
func NoUserSide(flags uint64, name string) bool {
	return flags&FlagKernel != 0 || flags&flagIOWorker != 0 && strings.HasPrefix(name, "iou-")
}

// ParseStat parses /proc/PID/stat (fs/proc/array.c). The name can hold any byte, so it runs to the
// last parenthesis; fields that procwitness does not use are not interpreted.
func ParseStat(data []byte) (Stat, error) {
	open, end := bytes.IndexByte(data, '('), bytes.LastIndexByte(data, ')')
	if open < 0 || end < open {
		return Stat{}, errors.New("stat has no name in parentheses")
	}
	stat := Stat{Name: redact.Name(string(data[open+1 : end]))}
	const lastNeeded, lastUsed = 28, 39
	field := 2
	for text := range bytes.FieldsSeq(data[end+1:]) {
		var err error
		switch field++; field {
		case 3:
			stat.State = text[0]
		case 4:
			stat.PPID, err = strconv.Atoi(string(text))
		case 5:
			stat.Group, err = strconv.Atoi(string(text))
		case 7:
			var device int
			device, err = strconv.Atoi(string(text))
			stat.Terminal = terminalName(uint32(device))
		case 8:
			stat.Foreground, err = strconv.Atoi(string(text))
		case 9:
			stat.Flags, err = strconv.ParseUint(string(text), 10, 64)
		case 12:
			stat.MajorFaults, err = strconv.ParseUint(string(text), 10, 64)
		case 14, 15:
			var ticks uint64
			ticks, err = strconv.ParseUint(string(text), 10, 64)
			stat.CPUTime += time.Duration(ticks) * Tick
		case 20:
			stat.Threads, err = strconv.Atoi(string(text))
		case 22:
			stat.StartTicks, err = strconv.ParseUint(string(text), 10, 64)
		case 26, 27, lastNeeded:
			stat.Image[field-26], err = strconv.ParseUint(string(text), 10, 64)
		case lastUsed:
			stat.CPU, err = strconv.Atoi(string(text))
		}
		if err != nil {
			return Stat{}, fmt.Errorf("stat field %d: %w", field, err)
		}
		if field == lastUsed {
			return stat, nil
		}
	}
	if field >= lastNeeded {
		return stat, nil
	}
	return Stat{}, fmt.Errorf("stat ends after %d fields", field)
}

// terminalName names a terminal by its device number, as admin-guide/devices.txt assigns them.
func terminalName(device uint32) string {
	const consoles, system, pseudo, firstSerial = 4, 5, 136, 64
	major, minor := device>>8&0xfff, device&0xff|device>>12&0xfff00
	switch {
	case device == 0:
		return ""
	case major == pseudo:
		return fmt.Sprint("/dev/pts/", minor)
	case major == consoles && minor < firstSerial:
		return fmt.Sprint("/dev/tty", minor)
	case major == consoles:
		return fmt.Sprint("/dev/ttyS", minor-firstSerial)
	case major == system:
		return "/dev/console"
	}
	return "/dev/tty"
}
