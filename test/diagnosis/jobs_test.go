package diagnosis_test

import (
	"testing"

	"github.com/procwitness/procwitness/evidence"
)

// pool is a master that waits on a queue with a timer, over four workers. WORKER is what the third does.
func pool(worker string) string {
	return `R=target py 'import multiprocessing as mp
def work(n):
    name(f"worker{n}")
    if n == 2: mark("set"); ` + worker + `
    orders.get()
name("master"); orders, results = mp.Queue(), mp.Queue()
for n in range(4): mp.Process(target=work, args=[n]).start()
results.get(timeout=600)'`
}

func TestDownAJob(t *testing.T) {
	play(t,
		scene{name: "a worker behind a lock", root: true, target: "/master", kind: evidence.KindFileLock, culprits: other,
			script: `R=other hold l & await l.held; ` + pool(`fcntl.flock(open("l"), fcntl.LOCK_EX)`) + ` & wait`},
		scene{name: "the worker that differs", root: true, target: "/master", kind: evidence.KindSocket, says: "worker2",
			script: `R=server py 'l = listen(); c = l.accept()[0]; c.recv(9); time.sleep(600)' & await port; ` + pool(`s = dial(); s.send(b"ask"); s.recv(9)`) + ` & wait`},
		scene{name: "a child of a server", root: true, kind: evidence.KindFileLock, culprits: other,
			script: `R=other hold l & await l.held; R=target py 'import subprocess
job = subprocess.Popen(["flock", "l", "true"], env={"PATH": os.environ["PATH"]}); listen().accept()' & wait`},
		scene{name: "a recipe that spins", root: true, tools: []string{"make"}, target: "/make", ready: "set", kind: evidence.KindChild, culprits: []string{"/loops"},
			says: "spinning", script: `printf 'all: a b\na:\n\tsleep 600\nb:\n\t%s spins\n' $LOOPS >Makefile; make -j2`},
		scene{name: "a server that a script has left in the background", root: true, kind: evidence.KindIdle, says: "clients on 127.0.0.1",
			script: `R=target bash -c 'R=server $SERVER well & await port; wait'`},
	)
}

func TestThroughASiblingThread(t *testing.T) {
	const feeder = `R=other hold l & await l.held; R=relay py 'import subprocess
job = subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"R": "target"})
threading.Thread(target=lambda: (fcntl.flock(open("l"), fcntl.LOCK_EX), job.stdin.close())).start(); job.wait()' & wait`
	play(t, scene{name: "that feeds a pipe", root: true, script: feeder, kind: evidence.KindFileLock, culprits: other})
}

func TestObjectsInSharedMemoryAreNamed(t *testing.T) {
	const prelude = `R=target py 'import ctypes, mmap
libc, f = ctypes.CDLL(None), open("shared", "w+"); f.truncate(4096)
memory = ctypes.byref(ctypes.c_char.from_buffer(mmap.mmap(f.fileno(), 4096)))
`
	play(t,
		scene{name: "a semaphore", root: true, kind: evidence.KindFutex, says: "/shared", unknown: "wait",
			script: prelude + `libc.sem_init(memory, 1, 0); libc.sem_wait(memory)'`},
		scene{name: "a mutex", root: true, target: "/waiter", kind: evidence.KindMutex, culprits: []string{"/owner"}, says: "/shared",
			script: prelude + `shared = (ctypes.c_int * 2)(); libc.pthread_mutexattr_setpshared(shared, 1); libc.pthread_mutex_init(memory, shared)
name("owner"); libc.pthread_mutex_lock(memory)
if os.fork(): time.sleep(600)
name("waiter"); libc.pthread_mutex_lock(memory)'`},
	)
}
