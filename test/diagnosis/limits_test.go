package diagnosis_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

func joins(g lab.Cgroup) string { return "echo $BASHPID >" + g.Dir + "/members/cgroup.procs; " }

// onDisk returns a script that links a new file as data, and the disk that holds it.
func onDisk(t *testing.T) (script, disk string) {
	file, err := os.CreateTemp("/var/tmp", "procwitness-test-")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	t.Cleanup(func() { _ = os.Remove(file.Name()) })
	var stat unix.Stat_t
	if _, err := file.Write(make([]byte, 24<<20)); err != nil || file.Sync() != nil || unix.Fstat(int(file.Fd()), &stat) != nil {
		t.Fatal("cannot fill a file: ", err)
	}
	folder, err := filepath.EvalSymlinks(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev)))
	if err != nil {
		lab.Skip(t, "needs /var/tmp on a disk")
	}
	if _, err := os.Stat(folder + "/partition"); err == nil {
		folder = filepath.Dir(folder)
	}
	number, _ := os.ReadFile(folder + "/dev")
	return "ln -s " + file.Name() + " data; ", strings.TrimSpace(string(number))
}

func TestCgroupLimits(t *testing.T) {
	lab.NeedRoot(t, "it makes cgroups")
	var scenes []scene
	for _, s := range []scene{{name: "thrash", kind: evidence.KindMemoryThrottle}, {name: "cached", kind: evidence.KindRunning}} {
		memory := lab.NewCgroup(t, "memory")
		file := memory.Pick("memory.limit_in_bytes", "memory.max")
		data, _ := onDisk(t)
		memory.Set(file, 32<<20)
		if s.script = data + joins(memory) + "R=target exec $OBJECTS " + s.name + " 24"; s.name == "thrash" {
			s.says = file + " of 32 MiB"
		}
		scenes = append(scenes, s)
	}
	for says, script := range map[string]string{
		"19 zombie children": `R=target exec $OBJECTS forks`,
		"19 threads":         `mkdir crowd; (cd crowd; exec $OBJECTS threads) & until [ -e crowd/set ]; do :; done; R=target exec $OBJECTS forks`,
	} {
		pids := lab.NewCgroup(t, "pids")
		pids.Set("pids.max", 20)
		scenes = append(scenes, scene{name: says, script: joins(pids) + script, kind: evidence.KindRetry, says: says})
	}
	io := lab.NewCgroup(t, "blkio")
	data, disk := onDisk(t)
	file, rate := io.Pick("blkio.throttle.read_bps_device", "io.max"), io.Pick(" ", " rbps=")+"1000000"
	io.Set("members/"+file, disk+rate)
	watched(t, append(scenes, scene{
		name: "reads under a limit", script: data + joins(io) + "R=target exec $OBJECTS direct", kind: evidence.KindRunning, says: file + " is " + disk + rate,
	})...)
}

// In a container's own cgroup namespace, the cgroup that has the limit is called "/".
func TestALimitOnTheRootOfACgroupNamespace(t *testing.T) {
	lab.NeedRoot(t, "it makes cgroups")
	pids := lab.NewCgroup(t, "pids")
	pids.Set("members/pids.max", 20)
	s := scene{root: true, ready: "set", tools: []string{"nsenter"}, kind: evidence.KindRetry, says: "pids.max", script: joins(pids) + `
		exec unshare --cgroup --pid --fork --mount-proc bash -c 'mount -t tmpfs none /sys/fs/cgroup; mkdir /sys/fs/cgroup/own
			mount ` + pids.Pick("-t cgroup -o pids", "-t cgroup2") + ` none /sys/fs/cgroup/own; R=target exec $OBJECTS forks'`}
	st := s.start(t, nil)
	pid := strconv.Itoa(st.one(t, "target"))
	cmd := lab.Command(t, "collect", "1", "--json")
	cmd.Path, cmd.Args = lab.NeedTool(t, "nsenter"), slices.Concat([]string{"nsenter", "--target", pid, "--cgroup", "--mount", "--pid"}, cmd.Args)
	s.judge(t, st, lab.Run(t, cmd).Bundle(t))
}

func TestInotifyLimits(t *testing.T) {
	watched(t, scene{
		name: "instances", kind: evidence.KindRetry, says: "fs.inotify.max_user_instances is ",
		script: `R=target unshare -Ur bash -c 'echo 3 >/proc/sys/user/max_inotify_instances; exec $OBJECTS inotify'`,
	})
}

func TestALoopAtEndOfFile(t *testing.T) {
	const closed = `l = listen(); dial().close(); s = l.accept()[0]; l.close(); mark("set")` + "\n"
	retry := evidence.KindRetry
	watched(t,
		scene{name: "a pipe", kind: retry, culprits: []string{"target"}, says: "at end of file", check: chainSays("stdin"), script: `true | R=target py 'mark("set")
while True: os.read(0, 1)'`},
		scene{name: "in a shell", kind: retry, culprits: []string{"target"}, says: "at end of file", script: `true | R=target bash -c ': >set; while :; do read -r line; done'`},
		scene{name: "a connection", kind: retry, culprits: []string{"target"}, says: "descriptor 4, tcp 127.0.0.1", script: `R=target py '` + closed + `while select.select([s], [], []): s.recv(1)'`},
		scene{name: "a poll alone", kind: retry, culprits: []string{"target"}, says: "descriptor 4, tcp 127.0.0.1", script: `R=target py '` + closed + `p = select.epoll(); p.register(s, select.EPOLLIN)
while True: p.poll()'`},
		scene{name: "a prompt on another descriptor", kind: retry, culprits: []string{"target"}, says: "at end of file",
			script: `R=target py 'answers = os.open("/dev/null", 0); os.dup2(os.open("/dev/null", os.O_WRONLY), 1); mark("set")
while not os.read(answers, 9): os.write(1, b"Apply? ")'`},
		scene{name: "a copy that looks for a key press", healthy: true, script: `R=target py 'data, out = os.open("/dev/zero", 0), os.open("/dev/null", os.O_WRONLY); mark("set")
while not os.read(0, 1): os.write(out, os.read(data, 64))'`},
		scene{name: "a log that is followed", healthy: true, script: `: >app.log; R=target py 'f = os.open("app.log", 0); mark("set")
while True: os.read(f, 1); time.sleep(0.05)'`},
	)
}
