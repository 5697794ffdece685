package identity

import (
	"bytes"
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
)

const bootIDPath = "/proc/sys/kernel/random/boot_id"

// Host is the machine and the boot that a collection runs on.
type Host struct {
	Subject evidence.Subject
	Reading observe.Reading
	Kernel  string
	// The collector's own namespaces, which decide how it sees PIDs and start ticks.
	PIDNamespace, TimeNamespace string
}

// Host reads the host's identity. Without it there is no subject, so a failure is an error.
func (l *Lane) Host(ctx context.Context, limit time.Duration) (Host, error) {
	started := time.Now()
	return direct(ctx, l, 0, limit, func() (Host, error) {
		var names unix.Utsname
		if err := unix.Uname(&names); err != nil {
			return Host{}, err
		}
		id, err := readBootID()
		if err != nil {
			return Host{}, err
		}
		host := Host{
			Subject: evidence.Subject{
				Kind:   evidence.SubjectHost,
				Host:   text.Escape(unix.ByteSliceToString(names.Nodename[:])),
				BootID: id,
			},
			Kernel: text.Escape(unix.ByteSliceToString(names.Release[:])),
		}
		if host.Subject.Host == "" {
			host.Subject.Host = "(none)"
		}
		// A kernel without time namespaces has no such link, and nothing to record.
		host.PIDNamespace, _ = procfile.Root.Link("/proc/self/ns/pid")
		host.TimeNamespace, _ = procfile.Root.Link("/proc/self/ns/time")
		host.Reading = observe.Reading{
			ID: observe.BootID, Source: bootIDPath, Outcome: observe.OK,
			Duration: time.Since(started), Artifact: []byte(id + "\n"),
		}
		return host, nil
	})
}

func readBootID() (string, error) {
	data, err := procfile.Root.Read(bootIDPath, nil, 64)
	if err != nil {
		return "", err
	}
	if data = bytes.TrimSpace(data); len(data) == 0 {
		return "", errors.New(bootIDPath + " is empty")
	}
	return text.Escape(string(data)), nil
}
