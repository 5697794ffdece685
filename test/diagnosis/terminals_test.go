package diagnosis_test

import (
	"slices"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

func TestTerminals(t *testing.T) {
	terminal := evidence.KindTerminal
	const master = `py 'm, s = os.openpty()
if not os.fork():
    os.close(m); os.dup2(s, 1)
    if not os.fork(): os.execvpe("sleep", ["sleep", "600"], dict(os.environ, R="other"))
    os._exit(0)
os.close(s); os.wait(); name("shim"); os.read(m, 1)'`
	play(t,
		scene{name: "rm -i", kind: terminal, says: "emulator", check: chainSays("stdin (/dev/pts/"), script: `: >f; on_terminal 'R=target exec rm -i f'`},
		scene{name: "a prompt on /dev/tty", kind: terminal, says: "the terminal /dev/pts/", script: `on_terminal 'R=target exec head -n1 /dev/tty'`},
		scene{name: "a script behind a prompt", kind: terminal, says: "the chain ends at rm", script: `: >f; on_terminal 'R=target exec sh -c "R=other rm -i f; :"'`},
		scene{name: "a script under timeout", kind: terminal, says: "the chain ends at rm", tools: []string{"timeout"},
			script: `: >f; on_terminal 'R=target exec timeout --foreground 600 env R=other rm -i f'`},
		scene{name: "a background job that reads", kind: evidence.KindStopped, says: "SIGTTIN", script: `on_terminal 'set -m; R=target cat & exec sleep 600'`},
		scene{name: "a terminal that takes no output", kind: terminal, says: "takes no more output", script: `on_terminal 'R=target exec yes'`},
		scene{name: "an orphan keeps it open", kind: terminal, target: "/shim", culprits: other, says: "its session has ended", script: master},

		scene{name: "dash at its prompt", kind: terminal, tools: []string{"dash"}, says: "for a person to type", script: `on_terminal 'R=target exec dash -i'`},
		scene{name: "the relay of a session at rest", kind: evidence.KindIdle, target: "/relay", tools: []string{"dash"}, script: `py 'import pty
pid, m = pty.fork()
if not pid: os.execvp("dash", ["dash", "-i"])
name("relay")
while os.read(m, 99): pass'`},
	)
}

func TestThoseWhoOnlyInheritGetNoBlame(t *testing.T) {
	pipe := evidence.KindPipe
	play(t,
		scene{name: "the shell around a writer", kind: pipe, awaited: other, script: `sh -c 'R=other sleep 600; :' | R=target cat`},
		scene{name: "a helper of the writer", kind: pipe, awaited: other,
			script: `R=other py 'import subprocess; subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL, pass_fds=[os.dup(1)], env={}); signal.pause()' | R=target cat`},
		scene{name: "the reader of a server's log", kind: evidence.KindIdle, script: `$SERVER well | R=target cat`},
		scene{name: "a server that kept the pipe", kind: pipe, culprits: server, script: `(R=server $SERVER well &) | R=target cat`},
	)
}

func TestTheCulpritsEvidenceIsKept(t *testing.T) {
	play(t, scene{name: "a mutex", root: true, script: "$MUTEXES shared-plain", target: "/waiter", kind: evidence.KindMutex, culprits: []string{"/owner"},
		check: func(t *testing.T, st *stage, b *evidence.Bundle) {
			owner := st.one(t, "/owner")
			culprit := b.Related[slices.IndexFunc(b.Related, func(r evidence.Related) bool { return r.PID == owner })]
			if stack := lab.Functions(b, culprit.Threads[0].UserStack); len(culprit.Cmdline) != 2 || !slices.Contains(stack, "own") {
				t.Errorf("the culprit has the command line %q and the stack %q", culprit.Cmdline, stack)
			}
			if ages, _ := evidence.FactsOf[evidence.AgesFacts](b, "thread.ages"); len(ages.Threads) != 1 || ages.Threads[0].NotRunMS <= 0 {
				t.Errorf("the waiter's age is %+v", ages)
			}
		}})
}

// Since Linux 6.4, a change of settings waits for the lock of a write.
func TestATerminalWhoseWriterKeepsItsLock(t *testing.T) {
	play(t, scene{name: "a change of settings", root: true, target: "/setter", kind: evidence.KindKernelLock, culprits: []string{"/writer"},
		says: "to write to", script: `py 'import pty, termios
master, slave = pty.openpty()
if os.fork() == 0: name("writer"); os.write(slave, bytes(1 << 20))
time.sleep(0.3)
if os.fork() == 0: name("setter"); mark("set"); termios.tcsendbreak(slave, 0); termios.tcsetattr(slave, termios.TCSADRAIN, termios.tcgetattr(slave))
time.sleep(600)'`, ready: "set"})
}
