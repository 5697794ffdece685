package runtimes_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/test/lab"
)

// misleadingFolder has the names of the folders that runtimes keep their libraries in.
func misleadingFolder(t *testing.T, names string) string {
	dir := filepath.Join(t.TempDir(), names)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	return dir
}

func write(t *testing.T, file, text string) string {
	if err := os.WriteFile(file, []byte(text), 0o700); err != nil {
		t.Fatal(err)
	}
	return file
}

func output(t *testing.T, program string, args ...string) []string {
	out, err := exec.Command(program, args...).Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Fields(string(out))
}

// wantLibrary checks that the frames of a process are the library's, but for those in one file, and that there are both.
func wantLibrary(t *testing.T, pid int, own string) {
	t.Helper()
	settle(t, pid)
	b, _ := collect(t, pid)
	kinds := map[bool]bool{}
	for _, stack := range tasksOf(t, b, pid).Stacks {
		for _, f := range stack {
			if f.Library == (filepath.Base(f.File) == own) {
				t.Errorf("%+v", f)
			}
			kinds[f.Library] = kinds[f.Library] || f.File != ""
		}
	}
	if !kinds[true] || !kinds[false] {
		t.Errorf("got only %+v", tasksOf(t, b, pid).Stacks)
	}
}

func TestPythonFoldersMayHaveAnyName(t *testing.T) {
	eachVersion(t, "python", "python3", func(t *testing.T, python string) {
		facts := output(t, python, "-c", "import sys; print(sys.base_prefix, 'python3.%d' % sys.version_info.minor)")
		dir := misleadingFolder(t, "my-packages/site-packages/"+facts[1])
		home := filepath.Join(dir, "home")
		if err := os.Symlink(facts[0], home); err != nil {
			t.Fatal(err)
		}
		cmd := exec.Command(python, "-B", write(t, dir+"/app.py", "import queue\ndef work():\n print('ready', flush=True)\n queue.Queue().get()\nwork()\n"))
		cmd.Env = append(cmd.Environ(), "PYTHONHOME="+home)
		pid, _ := start(t, cmd)
		wantLibrary(t, pid, "app.py")
		if _, report := collect(t, pid); !strings.Contains(report, "an item of a queue") {
			t.Errorf("queue.py was not recognised:\n%s", report)
		}
	})
}

func TestRubyFoldersMayHaveAnyName(t *testing.T) {
	eachVersion(t, "ruby", "ruby", func(t *testing.T, ruby string) {
		const script = "require 'tempfile'\nrequire 'pause'\nTempfile.create { puts 'ready'; $stdout.flush; pause }\n"
		dir, gem := misleadingFolder(t, "share/ruby/lib/ruby/gems/shop-1.0"), misleadingFolder(t, "gems/pause-2.1/lib")
		write(t, gem+"/pause.rb", "def pause = sleep\n")
		pid, _ := start(t, exec.Command(ruby, "--disable-gems", "-I", gem, write(t, dir+"/app.rb", script)))
		wantLibrary(t, pid, "app.rb")
	})
}

func TestGoModulesMayHaveAnyName(t *testing.T) {
	for _, module := range []string{"go.example.com/bank", "database"} {
		dir := misleadingFolder(t, "src/store")
		write(t, dir+"/app.go", "package store\nimport \"time\"\nfunc Run() { print(); time.Sleep(time.Hour) }\n")
		dir = filepath.Dir(dir)
		write(t, dir+"/go.mod", "module "+module+"\ngo 1.18\n")
		write(t, dir+"/app.go", "package main\nimport (\"os\"; \""+module+"/store\")\nfunc main() { os.Stdout.WriteString(\"ready\\n\"); store.Run() }\n")
		build := exec.Command(lab.NeedTool(t, "go"), "build", "-trimpath", "-o", "app")
		build.Dir, build.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=")
		if out, err := build.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		pid, _ := start(t, exec.Command(dir+"/app"))
		wantLibrary(t, pid, "app.go")
	}
}

// Node 24 and later name their first thread so by themselves.
func TestNodeMayHaveAnyName(t *testing.T) {
	eachVersion(t, "nodejs", "node", func(t *testing.T, node string) {
		program, err := os.ReadFile(node)
		if err != nil {
			t.Fatal(err)
		}
		name := "billing" + strconv.Itoa(os.Getpid())
		cmd := exec.Command(write(t, filepath.Join(t.TempDir(), name), string(program)), "-e",
			`fs.writeFileSync("/proc/self/comm", "MainThread"); console.log("ready"); Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0)`)
		cmd.Env = append(cmd.Environ(), "LD_LIBRARY_PATH="+filepath.Join(node, "../../lib"))
		pid, _ := start(t, cmd)
		b, _ := collect(t, onceAsleep(t, pid))
		if facts := tasksOf(t, b, pid); facts.Runtime != "Node" || b.Processes[0].Name != name {
			t.Errorf("%s runs %s", b.Processes[0].Name, facts.Runtime)
		}
		if got := lab.Run(t, lab.Command(t, "collect", "--name", name, "--timeout", "20s")); !strings.Contains(got.Stdout, name+" ("+strconv.Itoa(pid)) {
			t.Errorf("by name: %+v", got)
		}
	})
}
