package surfaces

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
	"github.com/procwitness/procwitness/internal/runtimes"
	"github.com/procwitness/procwitness/internal/text"
)

// maxBinariesHelpers caps the helpers that one batch of stacks may go through.
const maxBinariesHelpers = 12

// binaries is the parent's side of the lane that opens the target's ELF files. A read there can be
// unkillable, so each filesystem is cleared with the budget first.
type binaries struct {
	target    *Target
	exeDevice string
	// gated holds the filesystems to open files on, and whether each takes one reader at a time. Those
	// are left alone until a frame needs them.
	gated map[string]bool
	// ruledOut holds the reason for each device, or path, that must not be tried again.
	ruledOut map[string]observe.Outcome
	// debugFiles are those that a helper must open while it has its privileges.
	debugFiles []string
	outcome    observe.Outcome // the worst that befell a helper
	// sourceBytes weighs the source lines so far, and sourceCut says that some were left out.
	sourceBytes int
	sourceCut   bool
	exeDone     bool
	// maps is what helpers are told of mapsFrom.
	maps     mappings
	mapsFrom []observe.Mapping
	// opened says which files a helper has opened, if it did so and may still be there.
	opened string
	helper int
	endExe func(observe.Outcome) observe.Reading

	// suspects are the readers of the runtimes that the process may run. The rest is kept for them.
	suspects []runtimes.Reader
	samples  *os.File
	windows  []sampledThread
}

type exeFacts struct {
	Path    string `json:"path,omitzero"`
	BuildID string `json:"build_id,omitzero"`
	Mount   string `json:"mount,omitzero"`
}

func newBinaries(t *Target) *binaries {
	b := &binaries{target: t, gated: map[string]bool{}, ruledOut: map[string]observe.Outcome{}, outcome: observe.OK}
	if mount, ok := (&observe.Process{Mounts: t.trueMounts}).MountByPath(t.ExePath); ok {
		b.exeDevice = mount.Device
	}
	for _, m := range t.Maps {
		if m.Inode != 0 && m.Path == t.ExePath {
			b.exeDevice = m.Device
		}
		if m.Exec && m.Inode != 0 {
			if _, known := b.gated[m.Device]; !known && !b.needsGate(m.Device) {
				b.gated[m.Device] = false
			}
		}
	}
	b.want(b.exeDevice)
	b.suspect()
	return b
}

// needsGate is true for FUSE and network filesystems. A filesystem without a block device that is not
// in the mount table may be one too: a dead mount is often detached while its files stay mapped.
func (b *binaries) needsGate(device string) bool {
	if mount, ok := b.target.MountByDevice(device); ok {
		return mount.IsRemote()
	}
	return strings.HasPrefix(device, "0:") && device != sharedMemoryDevice()
}

// want adds a filesystem to those on which files are opened.
func (b *binaries) want(device string) {
	if _, known := b.gated[device]; device != "" && !known {
		b.gated[device] = b.needsGate(device)
	}
}

func (b *binaries) recordExe(buildID string, outcome observe.Outcome) {
	reading := b.endExe(outcome)
	if buildID != "" {
		reading.Artifact = []byte(buildID + "\n")
	}
	attach(&reading, reading.Artifact, "no_build_id")
	mount, _ := b.target.MountByDevice(b.exeDevice)
	observe.SetFacts(&reading, exeFacts{
		text.Escape(redact.Path(b.target.ExePath)), text.Escape(buildID), text.Escape(mount.Point),
	})
	b.target.Readings.Put(reading)
	b.exeDone = true
}

// readExe reads the build ID, if no unwinding has done so on the way.
func (b *binaries) readExe(ctx context.Context, r *Reader) {
	if !b.exeDone {
		b.run(ctx, r, nil, nil, nil)
	}
}

// unwind gives each snapshot its stack or its reason, and tells done of each stack.
func (b *binaries) unwind(ctx context.Context, r *Reader, scratch *os.File, snapshots []*snapshot, done func(*snapshot, unwound)) {
	for _, s := range snapshots {
		if m, ok := observe.MappingAt(b.target.Maps, s.pc); ok {
			b.want(m.Device)
		}
	}
	for helpers := 0; len(snapshots) > 0 && helpers < maxBinariesHelpers; helpers++ {
		snapshots = b.run(ctx, r, scratch, snapshots, done)
	}
}

// run uses one helper, and returns the snapshots that deserve another.
func (b *binaries) run(ctx context.Context, r *Reader, scratch *os.File, snapshots []*snapshot, done func(*snapshot, unwound)) (again []*snapshot) {
	t := b.target
	if len(snapshots) > 0 {
		r.openTogether(ctx, b)
	}
	call, leave := b.admit(ctx, r, len(snapshots) > 0 || r.session.Keeps(b.helper))
	defer leave()
	if call.Request.Exe == nil && len(snapshots) == 0 {
		return nil
	}
	call.Bulk = packCopies(snapshots)
	if call.Files = []*os.File{t.live}; len(snapshots) > 0 {
		call.Files = append(call.Files, scratch)
	}
	resolve := r.stackReceiver()
	call.Each = func(record unwound) {
		if record.IsExe {
			b.recordExe(record.BuildID, record.Outcome)
			return
		}
		if record.Source != nil {
			b.recordSource(record.Source)
			return
		}
		stack, count := resolve(record.Stack), min(1+max(record.Repeats, 0), len(snapshots))
		for _, s := range snapshots[:count] {
			if b.take(s, stack, record) {
				done(s, record)
			} else {
				again = append(again, s)
			}
		}
		snapshots = snapshots[count:]
	}
	call.Request.NoSource = t.Quick && !t.Kept
	opening := b.opening(call.Request)
	if call.Keep = len(call.Request.Maps) > 0; call.Keep && b.opened == opening {
		call.In = b.helper
		call.Resume = &binariesRequest{
			PID: t.PID, Resume: true, Exe: call.Request.Exe, Budget: call.Request.Budget, NoSource: call.Request.NoSource,
		}
	}
	result := ask(ctx, r, t, 0, binariesJob, call)
	if b.opened = ""; result.IsOK() {
		if call.Keep {
			b.helper, b.opened = result.Helper, opening
		}
		return again
	}
	step := result.Step
	retry := result.Lost && step.Path != ""
	if !b.exeDone {
		b.recordExe("", result.Outcome)
	} else {
		b.outcome = worse(b.outcome, result.Outcome)
	}
	switch {
	case !retry:
		for _, s := range snapshots {
			s.fail(result.Outcome)
		}
		return nil
	case result.Stalled() && step.Device != "":
		b.ruleOutStall(result)
	default: // a file that crashes the parser costs only the stacks that pass through it
		b.ruledOut[step.Path] = result.Outcome
	}
	return append(again, snapshots...)
}

// take gives a snapshot its stack, and reports whether it is final: if not, another helper must open more files.
func (b *binaries) take(s *snapshot, stack *evidence.Stack, record unwound) (final bool) {
	// An earlier round, with a smaller copy and more of the budget, may have given more.
	if had := s.thread.UserStack; had == nil || record.Outcome.Reason != ReasonSizeLimit || len(had.Frames) < len(stack.Frames) {
		s.thread.UserStack = stack
	}
	if s.used = record.Used; record.Want != 0 && s.stoppedShortOf(b.target.Maps, record.Want) {
		record.Outcome = observe.Fail(evidence.StatusTruncated, "not_in_memory", "the rest of the stack is not in memory, and was left where it is")
	}
	if s.thread.ClearGap(observe.UserStack); !record.Outcome.IsOK() {
		s.thread.SetGap(observe.UserStack, record.Outcome)
	}
	if file := record.WantFile; file != "" && !slices.Contains(b.debugFiles, file) {
		b.debugFiles = append(b.debugFiles, file)
	}
	b.want(record.WantDevice)
	return record.WantDevice == "" && record.WantFile == ""
}

// opening is equal for requests that make a helper open the same files.
func (b *binaries) opening(request binariesRequest) string {
	return fmt.Sprint(request.Devices, len(b.ruledOut), len(b.debugFiles), len(request.Data))
}

// stoppedShortOf reports whether an address was to be copied and was not, as its page is in swap.
func (s *snapshot) stoppedShortOf(maps []observe.Mapping, addr uint64) bool {
	return slices.ContainsFunc(s.copies, func(piece copied) bool {
		asked, _ := spanAt(maps, piece.Span.Addr, s.size)
		return addr >= asked.Addr+uint64(piece.Span.Len) && addr < asked.Addr+uint64(asked.Len)
	})
}

// admit clears the filesystems with the budget, and builds the call for those that it allows: for every
// file, or for the executable alone.
func (b *binaries) admit(ctx context.Context, r *Reader, everyFile bool) (call helper.Call[binariesRequest, unwound], leave func()) {
	t := b.target
	devices := maps.Clone(b.gated)
	maps.DeleteFunc(devices, func(device string, _ bool) bool {
		_, out := b.ruledOut[device]
		return out || !everyFile && device != b.exeDevice
	})
	refused, leave := r.session.Admit(ctx, devices)
	maps.Copy(b.ruledOut, refused)
	if outcome, out := b.ruledOut[b.exeDevice]; out && !b.exeDone && b.endExe != nil { // else its own turn is still to come
		b.recordExe("", outcome)
	}
	call.Surface = observe.UserStack
	call.Request = binariesRequest{PID: t.PID, RuledOut: b.ruledOut, ExePath: t.ExePath, DebugFiles: b.debugFiles}
	if !b.exeDone {
		call.Surface, call.Request.Exe = observe.Exe, &helper.Step{Surface: observe.Exe, Path: t.ExePath, Device: b.exeDevice}
	}
	for _, device := range slices.Sorted(maps.Keys(devices)) {
		if _, out := refused[device]; !out {
			if call.Request.Devices = append(call.Request.Devices, device); devices[device] {
				call.Devices = append(call.Devices, device)
			}
		}
	}
	call.Request.Gated, call.Request.Budget = call.Devices, stackBudget{r.stackBytes, len(t.Only(t.TID))}
	if !everyFile {
		return call, leave
	}
	call.Request.Data = b.dataFiles()
	for _, d := range t.Descriptors {
		if d.Inode != 0 && strings.HasPrefix(d.Target, "/") {
			call.Request.OpenInodes = append(call.Request.OpenInodes, d.Inode)
		}
	}
	for _, m := range t.trueMounts {
		call.Request.Mounts = append(call.Request.Mounts, observe.Mount{Point: m.Point, Device: m.Device, Type: m.Type})
	}
	call.Request.Maps = b.readableMaps()
	return call, leave
}

// readableMaps leaves out the guard pages, which are half the mappings of a process with many threads.
func (b *binaries) readableMaps() mappings {
	all := b.target.Maps
	if len(all) == len(b.mapsFrom) && (len(all) == 0 || &all[0] == &b.mapsFrom[0]) {
		return b.maps
	}
	b.mapsFrom, b.maps = all, make(mappings, 0, len(all))
	for i := range all {
		if m := &all[i]; m.Read || m.Exec {
			b.maps = append(b.maps, unwind.Mapping{Start: m.Start, End: m.End, Offset: m.Offset, Exec: m.Exec, Path: m.Path, Device: m.Device, Inode: m.Inode})
		}
	}
	return b.maps
}

// isRemote reports whether some of the files are on a filesystem that takes one reader at a time.
func (b *binaries) isRemote() bool {
	return slices.Contains(slices.Collect(maps.Values(b.gated)), true)
}

// ruleOutStall keeps the next helper off a filesystem on which one has stalled.
func (b *binaries) ruleOutStall(result helper.Result) {
	if step := result.Step; result.Stalled() && step.Device != "" {
		b.ruledOut[step.Device] = observe.Behind("the read of " + redact.Path(step.Path))
	}
}
