package observe

import (
	"io"
	"maps"
	"path"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

var recordOptions = json.JoinOptions(
	json.Deterministic(true), json.OmitZeroStructFields(true), jsontext.AllowInvalidUTF8(true),
	jsonv1.FormatDurationAsNano(true),
)

// Record writes a world as one line of JSON, from which Replay gives the same verdicts. It leaves out what no
// verdict reads: the artifacts, and the descriptors of processes that have nothing to do with the seeds.
func Record(out io.Writer, w *World) error {
	if err := json.MarshalWrite(out, w.trimmed(), recordOptions); err != nil {
		return err
	}
	_, err := io.WriteString(out, "\n")
	return err
}

// Replay reads what Record wrote.
func Replay(in io.Reader) (*World, error) {
	w := NewWorld(Host{})
	return w, json.UnmarshalRead(in, w, recordOptions)
}

func (w *World) trimmed() *World {
	short := *w
	short.Look, short.Earlier = w.Look.trimmed(), nil
	for _, look := range w.Earlier {
		short.Earlier = append(short.Earlier, look.trimmed())
	}
	return &short
}

func (l *Look) trimmed() Look {
	short, keys := *l, map[FileKey]bool{}
	short.Readings, short.Processes = l.Readings.bare(), maps.Clone(l.Processes)
	for pid, p := range l.Processes {
		if p == nil {
			continue
		}
		one := *p
		one.Readings, one.Mounts, short.Processes[pid] = p.Readings.bare(), p.mountsInUse(), &one
		one.Maps = slices.DeleteFunc(slices.Clone(p.Maps), func(m Mapping) bool { return m.Inode == 0 })
		for _, d := range p.Descriptors {
			keys[d.Key()] = true
		}
		for _, s := range p.Sockets {
			for _, inode := range slices.Concat([]uint64{s.Peer}, s.Candidates, slices.Collect(maps.Values(s.FullListeners))) {
				keys[FileKey{Inode: inode}] = true
			}
		}
	}
	if l.Holdings != nil {
		short.Holdings = &Holdings{}
	}
	for _, holding := range l.Holdings.All() {
		if l.Processes[holding.PID] == nil {
			holding.Descriptors = slices.DeleteFunc(slices.Clone(holding.Descriptors), func(d Descriptor) bool {
				return !keys[d.Key()] && !d.IsFUSEServer()
			})
		}
		if len(holding.Descriptors) == 0 && l.Processes[holding.PID] == nil { // only its place in the tree of processes counts
			holding = Holding{PID: holding.PID, PPID: holding.PPID}
		}
		short.Holdings.Processes = append(short.Holdings.Processes, holding)
	}
	return short
}

func (rs Readings) bare() Readings {
	bare := make(Readings, len(rs))
	for i, r := range rs {
		bare[i] = Reading{ID: r.ID, Outcome: r.Outcome, At: r.At, Duration: r.Duration}
	}
	return bare
}

// mountsInUse returns the mounts that a wait of the process can lead to, without their options.
func (p *Process) mountsInUse() (mounts []Mount) {
	used := map[int]bool{}
	for _, d := range p.Descriptors {
		used[d.MountID] = true
	}
	for _, peeked := range p.Peeks {
		if m, ok := p.MountByPath(peeked.Text); ok {
			used[m.ID] = true
		}
	}
	for _, try := range p.Watched.Tries {
		if try.File != nil {
			used[try.File.MountID] = true
		}
		if m, ok := p.MountByPath(path.Join(try.Folder, try.Path)); ok {
			used[m.ID] = true
		}
	}
	devices := map[string]bool{}
	for _, wait := range p.KernelWaits {
		for _, device := range wait.Devices() {
			devices[device] = true
		}
	}
	for _, m := range p.Mounts {
		if m.Options = ""; used[m.ID] || devices[m.Device] || m.IsRemote() {
			mounts = append(mounts, m)
		}
	}
	return mounts
}
