package surfaces

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
)

const (
	// maxDescriptors caps the table of one process. Those that threads wait on are read besides.
	maxDescriptors = 8192
	fdinfoLimit    = 4 << 20 // an epoll set of about 50,000
)

type descriptorsRequest struct {
	First []int
	Table bool
}

// descriptorRecord is one of three things: a descriptor, the path of the executable, or the size of the table.
type descriptorRecord struct {
	Descriptor observe.Descriptor
	Exe        string
	Open       int
}

var descriptorsSource = source{
	id: observe.FDs, from: "/proc/PID/fd", when: forEvery, changes: whenItRuns, userOnly: true, whyEmpty: "no_descriptor_open",
	jobs: []helper.Servable{descriptorsJob},
	read: func(rd *read) (outcome observe.Outcome) {
		t, open := rd.target, 0
		if len(rd.need.IDs) > 0 {
			outcome = readMoreDescriptors(rd)
		} else {
			outcome = readDescriptorTable(rd)
		}
		for _, fd := range slices.Sorted(maps.Keys(t.Descriptors)) {
			if d := t.Descriptors[fd]; d.Target != "" {
				rd.out.Artifact, open = appendDescriptor(rd.out.Artifact, d), open+1
			}
		}
		observe.SetFacts(&rd.out, count{open})
		return outcome
	},
}

// readDescriptorTable starts with the descriptors that the threads are blocked on.
func readDescriptorTable(rd *read) observe.Outcome {
	t, first := rd.target, map[int]bool{}
	for _, thread := range t.Current() {
		if fd, ok := thread.Call.FD(); ok {
			first[fd] = true
		}
	}
	// Those of an earlier look were asked for by a wait.
	if len(t.Descriptors) > maxDescriptors {
		for _, fd := range slices.Sorted(maps.Keys(t.Descriptors))[maxDescriptors:] {
			first[fd] = true
		}
	}
	t.Descriptors = map[int]observe.Descriptor{}
	return rd.readDescriptors(rd.ctx, t, t.Descriptors, descriptorsRequest{slices.Sorted(maps.Keys(first)), true})
}

// readMoreDescriptors reads those that a truncated table lacks. One that is not open gets an entry without a target.
func readMoreDescriptors(rd *read) observe.Outcome {
	t, request := rd.target, descriptorsRequest{}
	t.Descriptors = maps.Clone(t.Descriptors) // an earlier look keeps its own
	for _, fd := range rd.need.IDs {
		t.Descriptors[int(fd)], request.First = observe.Descriptor{FD: int(fd)}, append(request.First, int(fd))
	}
	return worse(t.Readings.Outcome(observe.FDs), rd.readDescriptors(rd.ctx, t, t.Descriptors, request))
}

func (r *Reader) readDescriptors(ctx context.Context, t *Target, into map[int]observe.Descriptor, request descriptorsRequest) observe.Outcome {
	// Only recent kernels take the exec lock here, so the read is worth a try even behind a stall.
	return ask(ctx, r, t, 0, descriptorsJob, helper.Call[descriptorsRequest, descriptorRecord]{
		Surface: observe.FDs, Request: request,
		Each: func(record descriptorRecord) {
			switch {
			case record.Exe != "":
				t.ExePath = record.Exe
			case record.Open > 0:
				t.FilesOpen = record.Open
			default:
				into[record.Descriptor.FD] = record.Descriptor
			}
		},
	}).Outcome
}

func appendDescriptor(text []byte, d observe.Descriptor) []byte {
	text = fmt.Appendf(text, "%d\t%s\tflags=0%o mnt_id=%d ino=%d", d.FD, cell(d.Target), d.Flags, d.MountID, d.Inode)
	if d.FUSEDevice != "" {
		text = append(text, " fuse_connection="+d.FUSEDevice...)
	}
	if d.Slave != "" {
		text = append(text, " master_of="+d.Slave...)
	}
	if d.Ring != nil {
		text = fmt.Appendf(text, " submitted=%d completed=%d polling=%d", d.Ring.Submitted, d.Ring.Completed, len(d.Ring.Polling))
	}
	if d.Faults > 0 {
		text = fmt.Appendf(text, " faults=%d", d.Faults)
	}
	for _, l := range d.Locks {
		text = fmt.Appendf(text, " lock=%s,write:%t,pid:%d,%s:%d,%d-%d", cell(l.Class), l.Write, l.PID, l.Device, l.Inode, l.Start, l.End)
	}
	for _, watch := range d.Watches {
		text = fmt.Appendf(text, " watch=%d:%#x", watch.FD, watch.Events)
	}
	return append(text, '\n')
}

var descriptorsJob = helper.Job[descriptorsRequest, descriptorRecord]{Name: "descriptors", Run: func(req descriptorsRequest, out *helper.Stream[descriptorRecord]) error {
	dir, reader := out.Dir(0), descriptorReader{wantInfo: func(observe.Descriptor) bool { return true }}
	send := func(fds, except []int) error {
		for _, fd := range fds {
			if _, sent := slices.BinarySearch(except, fd); sent {
				continue
			}
			switch d, err := reader.read(dir, fd); {
			case err == nil:
				out.Send(descriptorRecord{Descriptor: d})
			case !procfile.Gone(err): // one that was closed meanwhile is no failure
				return err
			}
		}
		return nil
	}
	if err := send(req.First, nil); err != nil || !req.Table {
		return err
	}
	if exe, err := dir.Link("exe"); err == nil { // process.exe reports what is wrong with it
		out.Send(descriptorRecord{Exe: exe})
	}
	fds, listErr := dir.Numbers("fd", maxDescriptors)
	if err := send(fds, req.First); err != nil {
		return err
	}
	if open := countDescriptors(dir, fds, listErr); open > 0 {
		out.Send(descriptorRecord{Open: open})
	}
	if errors.Is(listErr, procfile.ErrTooLong) {
		return truncated(fmt.Sprintf("only the first %d descriptors, and those that threads wait on, were read", maxDescriptors))
	}
	return listErr
}}

// countDescriptors returns the size of a table whose listing may have been cut.
func countDescriptors(dir procfile.Dir, listed []int, listErr error) int {
	const maxCounted = 1 << 17
	if !errors.Is(listErr, procfile.ErrTooLong) {
		return len(listed)
	}
	var stat unix.Stat_t // since Linux 6.2 the size of the folder is the count
	if err := unix.Fstatat(int(dir), "fd", &stat, 0); err == nil && stat.Size > 0 {
		return int(stat.Size)
	}
	listed, _ = dir.Numbers("fd", maxCounted) // a count that is too low claims nothing
	return len(listed)
}

// descriptorReader reads a link and its fdinfo. Neither touches the file, as stat would.
type descriptorReader struct {
	wantInfo func(observe.Descriptor) bool
	buf      []byte
}

func (dr *descriptorReader) read(dir procfile.Dir, fd int) (d observe.Descriptor, err error) {
	name := strconv.Itoa(fd)
	d.FD = fd
	if d.Target, err = dir.Link("fd/" + name); errors.Is(err, syscall.ENAMETOOLONG) {
		d.Target = "/(path too long)"
	} else if err != nil {
		return d, err
	}
	d.Target = redact.Path(d.Target)
	if d.IsPipe() || d.IsSocket() {
		_, number, _ := strings.Cut(strings.TrimSuffix(d.Target, "]"), "[")
		d.Inode, _ = strconv.ParseUint(number, 10, 64) // the kernel wrote it
	}
	if !dr.wantInfo(d) {
		return d, nil
	}
	// A long list of epoll watches or locks is cut; the lines that matter most come first.
	if dr.buf, err = dir.Read("fdinfo/"+name, dr.buf, fdinfoLimit); err != nil && !errors.Is(err, procfile.ErrTooLong) {
		return d, err
	}
	return d, parseFDInfo(dr.buf, &d)
}
