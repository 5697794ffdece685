package surfaces

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/native/memory"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/runtimes"
)

// openFiles is all that a binaries helper has open. It opens every file first, as opening needs privilege and parsing
// must not have it. Only the loader's list is read before, as it says which files may be opened.
type openFiles struct {
	processes map[int]*moduleFiles
	confined  bool

	// What the processes have in common is opened and parsed once.
	byPlace  map[place]*moduleFile
	modules  unwind.Modules
	layouts  runtimes.Layouts
	hostRoot func() *fileTree
	windows  map[fileWindow][]byte

	begin func(helper.Step)
	step  helper.Step
}

// place stands for a file. On overlayfs and btrfs, two can have one device and inode.
type place struct {
	moduleKey
	path string
}

func placeOf(m unwind.Mapping) place { return place{moduleKey{m.Device, m.Inode}, m.Path} }

var helperFiles = sync.OnceValue(func() *openFiles {
	return &openFiles{
		processes: map[int]*moduleFiles{}, byPlace: map[place]*moduleFile{}, modules: unwind.Modules{}, layouts: runtimes.Layouts{},
		hostRoot: sync.OnceValue(openHostTree), windows: map[fileWindow][]byte{},
	}
})

// openJob opens the files of one more process, for the jobs that will resume.
var openJob = helper.Job[binariesRequest, bool]{Name: "open", Risky: true, Run: func(req binariesRequest, out *helper.Stream[bool]) error {
	helperFiles().add(req, out.Dir(0), out.Begin)
	return nil
}}

func (o *openFiles) add(req binariesRequest, dir procfile.Dir, begin func(helper.Step)) {
	o.begin, o.step = begin, helper.Step{}
	f := &moduleFiles{openFiles: o, request: req, dir: dir, mapped: map[moduleKey]opened{}, debug: map[string]opened{}}
	if len(req.Maps) > 0 {
		f.memory, f.memoryErr = memory.Open(dir)
	}
	if req.Exe != nil {
		f.exe = f.open(*req.Exe, executable, func() (int, error) { return dir.OpenFD("exe", unix.O_PATH) })
	}
	f.openMapped()
	for _, path := range req.DebugFiles { // an earlier helper could not open them
		f.debug[path] = f.findDebug(path)
	}
	f.space = unwind.New(unwind.Native(), req.Maps, f)
	f.space.Shared, o.processes[req.PID] = o.modules, f
}

// ready returns the files of a request's process, in a helper that has no privileges left.
func (o *openFiles) ready(req binariesRequest, dir procfile.Dir, begin func(helper.Step)) (*moduleFiles, error) {
	if !req.Resume {
		o.add(req, dir, begin)
	}
	if !o.confined {
		if err := confine(); err != nil {
			return nil, observe.Fail(evidence.StatusSelfError, "cannot_confine", "cannot drop privileges before parsing: "+err.Error())
		}
	}
	o.confined, o.begin, o.step = true, begin, helper.Step{}
	return o.processes[req.PID], nil
}

// announce tells the parent which file the next system calls may hang on.
func (o *openFiles) announce(step helper.Step) {
	if step != o.step {
		o.step = step
		o.begin(step)
	}
}
