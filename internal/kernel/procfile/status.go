package procfile

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/internal/redact"
)

// StatusLimit bounds a status file, whose Groups line can list 65,536 groups.
const StatusLimit = 1 << 20

// Status is what procwitness uses of /proc/PID/status. Unlike stat, that file takes no lock that
// exec holds.
type Status struct {
	Name                  string
	State                 byte
	TGID, PPID, TracerPID int
	UID                   uint32 // the real one
	Threads               int
	NSPIDs                []int
	CoreDumping           bool
	Killed                bool   // SIGKILL is pending
	Caught                uint64 // the signals that it has a handler for: bit 0 is signal 1
	Blocked               uint64 // those that its first thread blocks
	Switches              uint64
	Sleeps                uint64 // the voluntary ones of the switches
}

// ParseStatus parses /proc/PID/status (fs/proc/array.c).
func ParseStatus(data []byte) (Status, error) {
	var (
		status Status
		hasUID bool
	)
	for line := range bytes.Lines(data) {
		key, value, _ := bytes.Cut(bytes.TrimSuffix(line, []byte("\n")), []byte(":\t"))
		var (
			number uint64
			err    error
		)
		switch string(key) {
		case "Name":
			status.Name = redact.Name(unescapeName(string(value)))
		case "State":
			if len(value) > 0 {
				status.State = value[0]
			}
		case "Tgid":
			status.TGID, err = strconv.Atoi(string(value))
		case "PPid":
			status.PPID, err = strconv.Atoi(string(value))
		case "TracerPid":
			status.TracerPID, err = strconv.Atoi(string(value))
		case "Threads":
			status.Threads, err = strconv.Atoi(string(value))
		case "CoreDumping":
			status.CoreDumping = string(value) == "1"
		case "ShdPnd":
			const sigkill = 1 << (9 - 1)
			number, err = strconv.ParseUint(string(value), 16, 64)
			// Any exit of a process gives its other threads a SIGKILL of their own, so only a shared one was sent.
			status.Killed = number&sigkill != 0
		case "SigCgt":
			status.Caught, err = strconv.ParseUint(string(value), 16, 64)
		case "SigBlk":
			status.Blocked, err = strconv.ParseUint(string(value), 16, 64)
		case "Uid":
			first, _, _ := bytes.Cut(value, []byte("\t"))
			number, err = strconv.ParseUint(string(first), 10, 32)
			status.UID, hasUID = uint32(number), true
		case "NSpid":
			status.NSPIDs, err = ParseNumbers(value)
		case "voluntary_ctxt_switches":
			status.Sleeps, err = strconv.ParseUint(string(value), 10, 64)
			status.Switches += status.Sleeps
		case "nonvoluntary_ctxt_switches":
			number, err = strconv.ParseUint(string(value), 10, 64)
			status.Switches += number
		}
		if err != nil {
			return Status{}, fmt.Errorf("status line %s: %w", key, err)
		}
	}
	if status.State == 0 || !hasUID {
		return Status{}, errors.New("status lacks its State or Uid line")
	}
	return status, nil
}

// ParseNumbers parses integers with white space between them.
func ParseNumbers(data []byte) ([]int, error) {
	var numbers []int
	for field := range bytes.FieldsSeq(data) {
		number, err := strconv.Atoi(string(field))
		if err != nil {
			return nil, err
		}
		numbers = append(numbers, number)
	}
	return numbers, nil
}

// unescapeName undoes the two escapes that the kernel writes in a Name line.
func unescapeName(name string) string {
	if !strings.Contains(name, `\`) {
		return name
	}
	return strings.NewReplacer(`\\`, `\`, `\n`, "\n").Replace(name)
}
