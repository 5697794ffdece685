package e2e

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

// player is a Python program that says a line at each stage, and waits at cue() for SIGUSR2.
type player struct {
	pid   int
	lines *bufio.Scanner
}

const playerPrelude = `import fcntl, os, signal, socket, struct, sys, threading, time
def say(): print(flush=True)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
def cue(): say(); signal.sigwait([signal.SIGUSR2])
def give_up(*_): raise TimeoutError
def ofd(f, kind, start): fcntl.fcntl(f, fcntl.F_OFD_SETLKW, struct.pack("hhqqi4x", kind, 0, start, 1, 0))
def create(name):
    while True:
        try: return os.open(name, os.O_CREAT | os.O_EXCL | os.O_WRONLY)
        except FileExistsError: time.sleep(0.05)
signal.signal(signal.SIGUSR1, give_up)
try: exec(sys.argv[1])
except TimeoutError: pass
say(); socket.create_server(("127.0.0.1", 0)).accept()
`

func (in incident) play(code string) player {
	cmd := exec.Command(lab.NeedTool(in.t, "python3"), "-c", playerPrelude, code)
	cmd.Dir, cmd.Stderr, cmd.SysProcAttr = in.dir, os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := cmd.StdoutPipe()
	daemonlab.Must(in.t, err)
	daemonlab.Must(in.t, cmd.Start())
	in.t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	p := player{cmd.Process.Pid, bufio.NewScanner(out)}
	in.hear(p)
	return p
}

func (in incident) hear(p player) {
	if !p.lines.Scan() {
		in.t.Fatalf("PID %d has ended", p.pid)
	}
}

// finish waits until a player has left its code, and serves.
func (in incident) finish(p player) {
	in.hear(p)
	in.await(p.pid, "accept")
}

// want follows the file "first", and demands what became of its one cause.
func (in incident) want(want evidence.Change, file string) {
	in.t.Helper()
	b := in.collect(0, file, "--follows", "first")
	facts, _ := evidence.FactsOf[evidence.FollowUpFacts](b, "follow_up.causes")
	cleared := want == evidence.ChangeCleared
	if len(facts.Causes) != 1 || facts.Causes[0].Change != want || (len(b.Receipts) == 1) != cleared ||
		strings.Contains(b.Diagnosis.Summary, "The earlier cause") == cleared {
		in.t.Fatalf("want %s, got %+v, the receipts %+v and the verdict %q", want, facts.Causes, b.Receipts, b.Diagnosis.Summary)
	}
	if !cleared {
		in.run(1, "transition", file, "CLOSED")
	}
}

// In each hang the waiter gives up first. The cause clears only once the holder, which lives on, has let go.
func TestACauseOutlivesItsWaiters(t *testing.T) {
	if !lab.Alone(t) {
		return
	}
	const flock, queued = `f = open("l", "w"); fcntl.flock(f, fcntl.LOCK_EX)`, "lock_inode_wait fcntl_setlk"
	const other = `pid = open("pid", "w"); fcntl.flock(pid, fcntl.LOCK_EX); `
	for _, c := range []struct {
		name, holder, waiter, in string
		stop                     bool
	}{
		{name: "flock", holder: flock + `; cue(); fcntl.flock(f, fcntl.LOCK_UN)`, waiter: flock, in: queued},
		{name: "a hard link", holder: other + `open("real", "w"); os.link("real", "l"); f = open("real"); fcntl.flock(f, fcntl.LOCK_EX); cue(); f.close()`,
			waiter: flock, in: queued},
		{name: "one of two POSIX ranges", waiter: `fcntl.lockf(open("l", "w"), fcntl.LOCK_EX, 1, 0)`, in: queued,
			holder: `f = open("l", "w+"); fcntl.lockf(f, fcntl.LOCK_SH, 1, 0); fcntl.lockf(f, fcntl.LOCK_EX, 1, 9); cue(); fcntl.lockf(f, fcntl.LOCK_UN, 1, 0)`},
		{name: "OFD", holder: `f = open("l", "w"); ofd(f, fcntl.F_WRLCK, 0); cue(); f.close()`, waiter: `ofd(open("l", "w"), fcntl.F_WRLCK, 0)`, in: queued},
		{name: "a lock file", holder: `os.symlink(".", "here"); f = create("l"); cue(); os.unlink("l"); os.close(f)`, waiter: `create("here/l")`, in: "nanosleep"},
		{name: "a pipe", holder: `os.mkfifo("p"); f = os.open("p", os.O_RDONLY | os.O_NONBLOCK); cue(); os.close(f)`,
			waiter: "f = os.open('p', os.O_WRONLY)\nwhile True: os.write(f, bytes(4096))", in: "pipe_write"},
		{name: "a stopped server", stop: true, holder: `s = socket.socket(socket.AF_UNIX); s.bind("s"); s.listen(); say(); c, _ = s.accept(); c.recv(1); say(); c.recv(1); c.close(); s.close()`,
			waiter: `c = socket.socket(socket.AF_UNIX); c.connect("s"); c.send(b"1"); c.recv(1)`, in: "unix_stream_read"},
	} {
		t.Run(c.name, func(t *testing.T) {
			in := incident{t, t.TempDir(), nil}
			holder := in.play(c.holder)
			waiter := in.play("say()\n" + c.waiter)
			in.await(waiter.pid, strings.Fields(c.in)...)
			if c.stop {
				in.hear(holder)
				daemonlab.Must(t, syscall.Kill(holder.pid, syscall.SIGSTOP))
				in.await(holder.pid, "signal_stop")
			}
			asks := map[string][]string{"pid": {"collect", strconv.Itoa(waiter.pid)}, "selection": {"collect", "--tree", strconv.Itoa(waiter.pid)}}
			if c.name == "flock" {
				asks["triage"] = []string{"triage"}
			}
			folders := map[string]incident{}
			for name, ask := range asks {
				folders[name] = incident{t, t.TempDir(), nil}
				folders[name].run(0, slices.Concat(ask, []string{"-o", "first", "--surface-timeout", "5s", "--timeout", "30s"})...)
			}
			daemonlab.Must(t, syscall.Kill(waiter.pid, syscall.SIGUSR1))
			in.finish(waiter)
			for _, folder := range folders {
				folder.want(evidence.ChangePersists, "held")
				// What the holder had is handed on from one follow-up to the next.
				daemonlab.Must(t, os.Rename(folder.dir+"/held", folder.dir+"/first"))
			}
			if daemonlab.Must(t, syscall.Kill(holder.pid, syscall.SIGUSR2)); c.stop {
				daemonlab.Must(t, syscall.Kill(holder.pid, syscall.SIGCONT))
				in.await(holder.pid, "unix_stream_read")
			} else {
				in.finish(holder)
			}
			for _, folder := range folders {
				folder.want(evidence.ChangeCleared, "free")
			}
		})
	}
}

func TestTheHandoffOfASelectionLeadsToItsCauseAndItsBundle(t *testing.T) {
	eachWay(t, func(in incident) {
		holder, _ := in.lock("holder")
		pid, _ := in.lock("waiter")
		b := in.collect(0, "first", "--tree", strconv.Itoa(pid))
		input := slices.Concat([]string{"first"}, in.flags)
		if len(in.flags) > 0 {
			input[0] = "latest"
		}
		var h evidence.Handoff
		daemonlab.Must(in.t, json.Unmarshal([]byte(in.run(0, append([]string{"handoff"}, input...)...).Stdout), &h))
		culprit, lock := fmt.Sprintf("holder (%d)", holder), in.dir+"/lock"
		if len(h.Causes) != 1 || h.Causes[0].Waiter.PID != pid || !strings.Contains(h.Causes[0].Chain[0], lock+", held by "+culprit) {
			in.t.Fatalf("%+v", h.Causes)
		}
		markdown := in.run(0, append([]string{"handoff", "--format", "markdown"}, input...)...).Stdout
		if !strings.Contains(markdown, h.Causes[0].Summary) || !strings.Contains(markdown, culprit) {
			in.t.Error(markdown)
		}
		input[0] = strings.TrimPrefix(h.Bundle.URI, "file://")
		if shown := in.run(0, append([]string{"show"}, input...)...).Stdout; !strings.Contains(shown, b.ID()) {
			in.t.Errorf("%s leads to\n%s", h.Bundle.URI, shown)
		}
	})
}

func TestALockInMemoryOutlivesItsWaiter(t *testing.T) {
	eachWay(t, func(in incident) {
		p := in.play(`lock, go = threading.RLock(), os.pipe()
def keep():
    with lock: os.write(go[1], b"1"); signal.sigwait([signal.SIGUSR2])
threading.Thread(target=keep).start(); os.read(go[0], 1)
say(); lock.acquire(timeout=600)`)
		in.await(p.pid, "futex")
		in.collect(0, "first", strconv.Itoa(p.pid))
		daemonlab.Must(in.t, syscall.Kill(p.pid, syscall.SIGUSR1))
		in.finish(p)
		in.want(evidence.ChangePersists, "held")
		daemonlab.Must(in.t, syscall.Kill(p.pid, syscall.SIGUSR2))
		lab.Eventually(in.t, "the holder has ended", func() bool {
			threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", p.pid))
			return len(threads) == 1
		})
		in.want(evidence.ChangeCleared, "free")
	})
}

func TestGivingUpOnAnUnseenHolderClearsNothing(t *testing.T) {
	eachWay(t, func(in incident) {
		p := in.play(`open("l", "w").close(); say(); create("l")`)
		in.await(p.pid, "nanosleep")
		in.collect(0, "first", strconv.Itoa(p.pid))
		daemonlab.Must(in.t, syscall.Kill(p.pid, syscall.SIGUSR1))
		in.finish(p)
		in.want(evidence.ChangeNotObserved, "after")
	})
}
