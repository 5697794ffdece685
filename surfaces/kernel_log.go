package surfaces

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/kmsg"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

const (
	kernelLogPath  = "/dev/kmsg"
	maxLogRecords  = 200_000
	maxSyslogBytes = 16 << 20
)

var kernelLogSource = source{
	id: observe.KernelLog, from: kernelLogPath, when: forHost, jobs: []helper.Servable{kernelLogJob},
	read: func(rd *read) observe.Outcome {
		w, log := rd.world, rd.out
		log.Outcome = run(rd, kernelLogJob, helper.Call[bool, countedLog]{Each: func(c countedLog) {
			w.KernelLog, log.Source = c.Counts, c.Source
		}}).Outcome
		if log.Status == evidence.StatusNotFound {
			log.Outcome = observe.Fail(evidence.StatusUnsupported, "no_such_file", "there is no "+kernelLogPath+" here")
		}
		readings := kmsg.Readings(log, w.KernelLog)
		for _, reading := range readings {
			w.Readings.Put(reading)
		}
		rd.out = readings[0]
		return rd.out.Outcome
	},
}

// openKernelLog opens only the kernel's own device. Containers put /dev/null, a FIFO or the console in its
// place, and a read of those would take what is meant for another process.
func openKernelLog(path string) (int, error) {
	const major, minor = 1, 11
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return -1, fmt.Errorf("stat %s: %w", path, err)
	}
	if st.Mode&unix.S_IFMT != unix.S_IFCHR || st.Rdev != unix.Mkdev(major, minor) {
		return -1, observe.Fail(evidence.StatusUnsupported, "not_the_log", path+" is not the kernel's log here")
	}
	return procfile.Root.OpenFD(path, unix.O_RDONLY|unix.O_NONBLOCK)
}

type countedLog struct {
	Source string
	Counts observe.LogCounts
}

// readSyslog is for a container, whose runtime forbids the device unless it is privileged. This action of the
// call takes nothing out of the log.
func readSyslog() ([]byte, error) {
	size, err := unix.Klogctl(unix.SYSLOG_ACTION_SIZE_BUFFER, nil)
	if err != nil {
		return nil, err
	}
	// The prefixes make the text longer than the buffer. If it does not fit, the kernel leaves out the oldest.
	log := make([]byte, min(2*size, maxSyslogBytes))
	n, err := unix.Klogctl(unix.SYSLOG_ACTION_READ_ALL, log)
	return log[:max(n, 0)], err
}

// The log is opened for reading only, at its oldest record. Each read returns one record.
var kernelLogJob = helper.Job[bool, countedLog]{Name: "kernel_log", Run: func(_ bool, out *helper.Stream[countedLog]) error {
	fd, err := openKernelLog(kernelLogPath)
	if err != nil {
		log, refused := readSyslog()
		if refused != nil {
			return err
		}
		out.Send(countedLog{"syslog(2)", kmsg.Count(kmsg.Parse, kmsg.FromSyslog(log))})
		return nil
	}
	defer unix.Close(fd)
	var failure error
	out.Send(countedLog{kernelLogPath, kmsg.Count(kmsg.Parse, func(yield func([]byte) bool) {
		buf := make([]byte, 8192)
		for i := range maxLogRecords {
			n, err := unix.Read(fd, buf)
			switch {
			case errors.Is(err, unix.EAGAIN):
				return
			case errors.Is(err, unix.EINTR):
			case errors.Is(err, unix.EPIPE):
				failure = truncated("the kernel overwrote records while they were being read")
			case err != nil:
				failure = fmt.Errorf("read %s: %w", kernelLogPath, err)
				return
			default:
				if i%64 == 0 {
					out.Begin(helper.Step{Path: kernelLogPath})
				}
				yield(buf[:n])
			}
		}
		failure = truncated(fmt.Sprintf("only the oldest %d records were read", maxLogRecords))
	})})
	return failure
}}
