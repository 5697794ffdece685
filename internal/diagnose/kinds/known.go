package kinds

// This file is all that is known of particular programs and libraries.

// meaning is what a frame says about the wait below it.
type meaning uint8

const (
	nothingKnown    meaning = iota
	takesLock               // a lock of the process
	takesSharedLock         // a lock that another process of the same program holds
	awaitsCondition         // a condition variable, which usually stands for work
	awaitsWork              // a queue of work
	doesChores              // housekeeping of a runtime or a library
	awaitsCommand           // a prompt at which a person may stay all day
	asksQuestion            // a script's own prompt
	holdsRequests           // an event loop that keeps a request until there is something to answer with
)

type knownFrame struct {
	function string // a pattern, as for kernel frames
	meaning  meaning
	name     string // of the program
}

// knownFrames are matched from the innermost frame outwards. The first match counts, but that of a condition or
// a prompt gives way to one further out, which says what it is for.
var knownFrames = []knownFrame{
	{"*lll_lock_wait*", takesLock, ""}, {"*pthread_rwlock_*", takesLock, ""}, {"*pthread_mutex_*", takesLock, ""},
	{"*pthread_once*", takesLock, ""}, {"__cxa_guard_acquire", takesLock, ""},
	{"*lock_contended*", takesLock, ""}, {"*read_contended*", takesLock, ""}, {"*write_contended*", takesLock, ""},
	{"*raw_mutex::RawMutex::lock_slow*", takesLock, ""},

	{"*cond_wait*", awaitsCondition, ""}, {"*cond_timedwait*", awaitsCondition, ""}, {"*cond_clockwait*", awaitsCondition, ""},
	{"*Condvar*", awaitsCondition, ""}, {"*::park*", awaitsCondition, ""}, {"g_cond_wait*", awaitsCondition, ""},

	{"*::recv*", awaitsWork, ""}, {"g_async_queue_*", awaitsWork, ""}, {"apr_queue_pop", awaitsWork, ""},
	{"ap_queue_pop_something", awaitsWork, ""}, {"gomp_thread_start", awaitsWork, ""},

	{"runtime.sysmon", doesChores, ""}, {"*PlatformMonitor::wait*", doesChores, ""}, {"Monitor::wait*", doesChores, ""},
	{"*inspector::(anonymous namespace)::StartIoThreadMain*", doesChores, ""}, {"uv_sem_wait", doesChores, ""},

	{"ProcSleep", takesSharedLock, "PostgreSQL"}, {"LWLockAcquire*", takesSharedLock, "PostgreSQL"},
	{"LWLockWaitForVar", takesSharedLock, "PostgreSQL"}, {"SyncRepWaitForLSN", takesSharedLock, "PostgreSQL"},
	{"ProcWaitForSignal", takesSharedLock, "PostgreSQL"},

	{"rl_getc", awaitsCommand, ""}, {"readline", awaitsCommand, ""}, {"el_wgetc", awaitsCommand, ""}, {"el_wgets", awaitsCommand, ""},
	{"PyOS_Readline", awaitsCommand, ""}, {"read_builtin", asksQuestion, ""}, {"yyparse", awaitsCommand, ""},

	{"aeMain", holdsRequests, "Redis"}, {"aeProcessEvents", holdsRequests, "Redis"},
}

// hides says what of a program's waiting the kernel cannot see.
type hides uint8

const (
	hidesNothing hides = iota
	hidesLocks         // a wait for one of its locks looks like a wait for work
	hidesTasks         // and besides, it has tasks that wait without a thread
	hidesThreads       // and besides, it parks and wakes threads of its own for them
)

// program is what is known of a whole process.
type program struct {
	runtime string
	hides   hides
}

// knownRuntimes are told by the name of a mapped file, or by a frame.
var knownRuntimes = []struct {
	file, function string
	program
}{
	{function: "runtime.futex", program: program{"Go", hidesThreads}},
	{function: "runtime.goexit", program: program{"Go", hidesThreads}},
	{file: "libjvm.so", program: program{"Java", hidesThreads}},
	{file: "_asyncio.*", program: program{"asyncio", hidesTasks}},
	{file: "_greenlet.*", program: program{"greenlet", hidesTasks}},
	{file: "beam*", program: program{"Erlang", hidesThreads}},
	{file: "libcoreclr.so", program: program{".NET", hidesThreads}},
	{file: "libHSrts*", program: program{"Haskell", hidesThreads}},
	{function: "*tokio::runtime*", program: program{"Tokio", hidesThreads}},
	{function: "_PyEval_EvalFrame*", program: program{"Python", hidesLocks}},
	{function: "PyEval_Eval*", program: program{"Python", hidesLocks}},
	{file: "libruby*", program: program{"Ruby", hidesLocks}},
	{function: "rb_vm_exec", program: program{"Ruby", hidesLocks}},
}

// staticLibcFunctions are told by their names, as in a static program they have no module of their own.
var staticLibcFunctions = []string{"_start", "sccp", "__syscall*", "__timedwait*", "__lll_*", "__futex*", "*_pthread_*", "pthread_*"}

var interpreterFunctions = []string{"Py*", "_Py*", "rb_*", "runtime.*", "os::*", "uv_*", "time_sleep", "signal_*"}

// These are told by the name of the process.
var (
	// sleepers sleep for as long as they were told to, and try nothing again.
	sleepers = []string{"sleep", "cron", "crond", "atd", "anacron", "smartd", "watch", "tail"}
	// screens wait for keys on a terminal all day.
	screens = []string{"vi", "vim", "vim.basic", "vim.tiny", "nvim", "nano", "emacs", "top", "htop", "mc", "agetty", "getty"}
	// shells are interactive unless they were given something to run.
	shells = []string{"sh", "dash", "ash", "zsh", "fish", "ksh", "mksh", "tcsh", "csh"}
	// needlessPaths are tried by C libraries in passing, and need not exist.
	needlessPaths = []string{
		"/etc/localtime", "/var/run/nscd/*", "/run/nscd/*", "/run/systemd/*", "/dev/log", "/etc/resolv.conf", "/etc/nsswitch.conf",
		"/etc/hosts", "/etc/ld.so.*", "/etc/selinux/*", "/sys/fs/selinux", "/selinux", "/lib/*", "/usr/share/*", "/usr/lib/*", "/sys/fs/cgroup/*", "/proc/self/*", "/", ".",
	}
)

// interpreters can have a task that is stuck while their one thread waits for events.
var interpreters = []string{"python*", "ruby*", "node", "postgres", "php*", "perl*"}
