package generated

// An op is one thing that a program can do, as source in each language that can do it. $1 to $9 are its arguments.
type op struct{ name, c, python, golang, shell string }

// A step is an op with its arguments. Only a loop has a body.
type step struct {
	op   *op
	args []string
	body []step
}

func (o *op) of(args ...string) step { return step{op: o, args: args} }

func forever(body ...step) step { return step{op: opLoop, body: body} }

// Control, threads and processes. A mark is a symbolic link to the PID of the process that made it, so it leaves no
// file descriptor behind that the plan does not have.
var (
	opLoop  = &op{name: "forever", c: "for (;;) {", python: "while True:", golang: "for {"}
	opMark  = &op{"mark", `mark("$1");`, `mark("$1")`, `mark("$1")`, `ln -s $$ "$1"`}
	opAwait = &op{name: "await", c: `await_mark("$1");`, python: `await_mark("$1")`, golang: `awaitMark("$1")`}
	opWoke  = &op{
		"unreachable", `fail("a wait ended");`, `raise RuntimeError("a wait ended")`, `panic("a wait ended")`,
		`echo "a wait ended" >&2`,
	}
	opSleep = &op{name: "sleep-ms", c: "sleep_ms($1);", python: "time.sleep($1 / 1000)", golang: "time.Sleep($1 * time.Millisecond)"}
	opSpin  = &op{name: "spin", c: "while (!configured) {}", python: "while not configured:\n\tpass", golang: "for !configured.Load() {\n}"}
	opCall  = &op{name: "call", c: "$1(NULL);", python: "$1()", golang: "$1()"}
	opGo    = &op{name: "start", c: "start($1);", python: "start($1)", golang: "start($1)"}
	opStart = &op{name: "start-as", c: "pthread_t $1 = start($2);", python: "$1 = start($2)", golang: "$1 := start($2)"}
	opJoin  = &op{name: "join", c: "must(!pthread_join($1, NULL));", python: "$1.join()", golang: "$1.Wait()"}
	opSpawn = &op{
		name: "spawn", c: `pid_t $1 = spawn("$2", "$3", $4, $5);`, python: `$1 = spawn("$2", "$3", $4, $5)`,
		golang: `$1 := keep(spawn("$2", "$3", $4, $5)); _ = $1`,
	}
	opWait   = &op{name: "wait", c: "must(waitpid($1, NULL, 0) == $1);", python: "assert $1.wait() == 0", golang: "check($1.Wait())"}
	opExit   = &op{name: "exit", c: "_exit(0);", python: "os._exit(0)", golang: "os.Exit(0)"}
	opSetsid = &op{name: "setsid", c: "must(setsid() > 0);", python: "os.setsid()", golang: "must(syscall.Setsid())"}

	opRun        = &op{name: "run", shell: `"$1" $2`}
	opRunAndWait = &op{name: "run-in-background", shell: "\"$1\" $2 &\nwait"}
	opCapture    = &op{name: "capture", shell: `output=$("$1" $2)`}
	opPipeline   = &op{name: "pipeline", shell: `"$1" $2 | "$3" $4`}
)

// Pipes and sockets. A request and its answer are one line each.
var (
	opPipe = &op{
		name: "pipe", c: "int $1_ends[2];\nmust(!pipe2($1_ends, O_CLOEXEC));\nint $1 = $1_ends[0], $2 = $1_ends[1];",
		python: "$1, $2 = os.pipe()", golang: "$1, $2, $1_err := os.Pipe()\ncheck($1_err)\nkeep($1)\nkeep($2)",
	}
	opClose = &op{name: "close", c: "close($1);", python: "os.close($1)", golang: "$1.Close()"}
	opRead  = &op{
		name: "read", c: "must(read($1, (char[4096]){0}, 4096) > 0);", python: "assert os.read($1, 4096)",
		golang: "must($1.Read(make([]byte, 4096)))",
	}
	opWrite = &op{name: "write", c: "must(write($1, block, 4096) > 0);", python: "os.write($1, BLOCK)", golang: "must($1.Write(block[:]))"}

	varListener = &op{name: "listener", c: "static int $1;", golang: "var $1 net.Listener"}
	opListen    = &op{
		name: "listen", c: `must(($1 = open_socket("$2", 1)) >= 0);`, python: "global $1\n$1 = open_socket(\"$2\", True)\nassert $1",
		golang: `$1 = listen("$2")`,
	}
	opAccept = &op{
		name: "accept", c: "int $1 = accept4($2, NULL, NULL, SOCK_CLOEXEC);\nmust($1 >= 0);", python: "$1, _ = $2.accept()",
		golang: "$1 := keep(must($2.Accept())); _ = $1",
	}
	// Go's runtime polls by itself.
	opPoll = &op{name: "poll", c: "must(poll(&(struct pollfd){$1, POLLIN}, 1, -1) == 1);", python: "select.select([$1], [], [])"}
	opDial = &op{
		name: "connect", c: "int $1 = open_socket(\"$2\", 0);\nmust($1 >= 0);", python: "$1 = open_socket(\"$2\", False)\nassert $1",
		golang: `$1 := keep(must(dial("$2"))); _ = $1`,
	}
	opRefused = &op{
		name: "connect-in-vain", c: `must(open_socket("$1", 0) < 0);`, python: `assert not open_socket("$1", False)`,
		golang: "if _, err := dial(\"$1\"); err == nil {\n\tpanic(\"connected\")\n}",
	}
	opSend = &op{
		name: "send", c: `must(send($1, "status\n", 7, 0) == 7);`, python: `$1.sendall(b"status\n")`,
		golang: `must($1.Write([]byte("status\n")))`,
	}
	opSendBlock = &op{name: "send-block", c: "must(send($1, block, 4096, 0) > 0);", python: "$1.sendall(BLOCK)", golang: opWrite.golang}
	opReceive   = &op{name: "receive", c: "must(recv($1, (char[4096]){0}, 4096, 0) > 0);", python: "assert $1.recv(4096)", golang: opRead.golang}
)

// Queues of four places, and what only one language has.
var (
	varQueue = &op{name: "queue", c: "static struct queue $1;", python: "$1 = queue.Queue(4)", golang: "var $1 = make(chan int, 4)"}
	opPut    = &op{name: "put", c: "queue_put(&$1);", python: "$1.put(1)", golang: "$1 <- 1"}
	opTake   = &op{name: "take", c: "queue_take(&$1);", python: "$1.get()", golang: "<-$1"}

	varExecutor = &op{name: "executor", python: "import concurrent.futures\n$1 = concurrent.futures.ThreadPoolExecutor($2)"}
	opWarmUp    = &op{name: "start-workers", python: "list($1.map(threading.Barrier($2).wait, [None] * $2))"}
	opSubmit    = &op{name: "submit", python: "$1 = $2.submit($3)"}
	opResult    = &op{name: "result", python: "$1.result()"}

	opAwaitSignal = &op{name: "await-signal", golang: "stop := make(chan os.Signal, 1)\nsignal.Notify(stop, syscall.SIGTERM)\n<-stop"}
	// The consumer ends when rows is closed, which its producer does only after the consumer has ended.
	opConsumer = &op{
		name:   "start-consumer",
		golang: "rows, done := make(chan int), make(chan bool)\ndefer close(rows)\ngo func() {\n\tfor range rows {\n\t}\n\tdone <- true\n}()\nrows <- 1",
	}
	opAwaitConsumer = &op{name: "await-consumer", golang: "<-done"}
)

// A threadLock is a kind of lock between the threads of one process.
type threadLock struct {
	declare, lock, unlock *op
	share                 *op  // takes it for reading, if it can be
	recordsOwner          bool // when it is taken with lock
}

// threadLocks has the kinds of each language. The first of each blocks a thread that already holds it.
var threadLocks = map[language][]threadLock{
	langC: {
		{declare: &op{name: "mutex", c: "static pthread_mutex_t $1;"}, lock: opLock, unlock: opUnlock, recordsOwner: true},
		{
			declare: &op{name: "recursive-mutex", c: "static pthread_mutex_t $1 = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;"},
			lock:    opLock, unlock: opUnlock, recordsOwner: true,
		},
		{
			declare: &op{name: "rwlock", c: "static pthread_rwlock_t $1;"},
			lock:    &op{name: "write-lock", c: "must(!pthread_rwlock_wrlock(&$1));"},
			unlock:  &op{name: "unlock", c: "must(!pthread_rwlock_unlock(&$1));"},
			share:   &op{name: "read-lock", c: "must(!pthread_rwlock_rdlock(&$1));"}, recordsOwner: true,
		},
	},
	langPython: {
		{declare: &op{name: "Lock", python: "$1 = threading.Lock()"}, lock: opLock, unlock: opUnlock},
		{declare: &op{name: "RLock", python: "$1 = threading.RLock()"}, lock: opLock, unlock: opUnlock, recordsOwner: true},
	},
	langGo: {
		{declare: &op{name: "Mutex", golang: "var $1 sync.Mutex"}, lock: opLock, unlock: opUnlock},
		{declare: &op{name: "RWMutex", golang: "var $1 sync.RWMutex"}, lock: opLock, unlock: opUnlock, share: &op{name: "read-lock", golang: "$1.RLock()"}},
	},
}

var (
	opLock   = &op{name: "lock", c: "must(!pthread_mutex_lock(&$1));", python: "$1.acquire()", golang: "$1.Lock()"}
	opUnlock = &op{name: "unlock", c: "must(!pthread_mutex_unlock(&$1));", python: "$1.release()", golang: "$1.Unlock()"}
)

// A fileLock is a kind of lock on an open file.
type fileLock struct{ lock, unlock *op }

var (
	opOpen = &op{
		name: "open", c: "int $1 = open(\"$2\", O_RDWR | O_CREAT | O_CLOEXEC, 0600);\nmust($1 >= 0);",
		python: `$1 = os.open("$2", os.O_RDWR | os.O_CREAT, 0o600)`,
		golang: `$1 := must(syscall.Open("$2", syscall.O_RDWR|syscall.O_CREAT|syscall.O_CLOEXEC, 0o600))`,
	}
	opFlockInVain = &op{
		name: "flock-in-vain", c: "must(flock($1, LOCK_EX | LOCK_NB));",
		python: "with contextlib.suppress(BlockingIOError):\n\tfcntl.flock($1, fcntl.LOCK_EX | fcntl.LOCK_NB)\n\traise RuntimeError(\"locked\")",
		golang: "if syscall.Flock($1, syscall.LOCK_EX|syscall.LOCK_NB) == nil {\n\tpanic(\"locked\")\n}",
	}

	flock     = fileLock{flockOp("LOCK_EX"), flockOp("LOCK_UN")}
	posixLock = fileLock{fcntlOp("F_SETLKW", "7", "F_WRLCK"), fcntlOp("F_SETLKW", "7", "F_UNLCK")}
	ofdLock   = fileLock{fcntlOp("F_OFD_SETLKW", "38", "F_WRLCK"), fcntlOp("F_OFD_SETLKW", "38", "F_UNLCK")}
)

func flockOp(how string) *op {
	return &op{
		name: "flock-" + how, c: "must(!flock($1, " + how + "));", python: "fcntl.flock($1, fcntl." + how + ")",
		golang: "uninterrupted(func() error { return syscall.Flock($1, syscall." + how + ") })",
	}
}

// fcntlOp takes the command's number too, as Go's syscall package does not name them all.
func fcntlOp(command, number, how string) *op {
	return &op{
		name:   command + "-" + how,
		c:      "must(!fcntl($1, " + command + ", &(struct flock){.l_type = " + how + "}));",
		python: "fcntl.fcntl($1, fcntl." + command + `, struct.pack("hhqqi4x", fcntl.` + how + ", 0, 0, 0, 0))",
		golang: "uninterrupted(func() error { return syscall.FcntlFlock(uintptr($1), " + number + ", &syscall.Flock_t{Type: syscall." + how + "}) })",
	}
}
