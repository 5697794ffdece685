package known

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// Meaning is what a frame says about the wait below it.
type Meaning uint8

// The meanings.
const (
	Nothing         Meaning = iota
	TakesLock               // a lock of the process
	TakesServerLock         // a lock that another process of the same server holds
	AwaitsCondition         // a condition variable, which can stand for anything
	AwaitsWork              // a queue of work
	Borrows                 // a member of a pool
	Puts                    // room in a full queue
	Housekeeping            // a thread of a runtime or a library, which does none of the program's work
	ReadsCommand            // a prompt at which a person may stay all day
	AsksQuestion            // a script's own prompt
)

// Row is some functions with one meaning.
type Row struct {
	Meaning Meaning
	// Library and File say where the functions are defined.
	Library, File string
	functions     []string
}

var nativeFrames = slices.Concat(cFrames, rustFrames)

var cFrames = []Row{
	{TakesLock, "glibc", "nptl/", []string{"*lll_lock_wait*", "*pthread_rwlock_*", "*pthread_mutex_*", "*pthread_once*"}},
	{TakesLock, "libstdc++", "libsupc++/guard.cc", []string{StaticGuard}},
	{AwaitsCondition, "glibc", "nptl/pthread_cond_wait.c", []string{"*cond_wait*", "*cond_timedwait*", "*cond_clockwait*"}},
	{AwaitsWork, "GLib", "glib/gasyncqueue.c", []string{"g_async_queue_*"}},
	{AwaitsWork, "APR", "misc/apr_queue.c", []string{"apr_queue_pop"}},
	{AwaitsWork, "Apache httpd", "server/mpm_fdqueue.c", []string{"ap_queue_pop_something"}},
	{AwaitsWork, "libgomp", "team.c", []string{"gomp_thread_start"}},
	{Housekeeping, "Go", "src/runtime/proc.go", []string{"runtime.sysmon"}},
	{Housekeeping, "HotSpot", "src/hotspot/share/runtime/mutex.cpp", []string{"*PlatformMonitor::wait*", "Monitor::wait*"}},
	{Housekeeping, "Node", "src/inspector_agent.cc", []string{"*inspector::(anonymous namespace)::StartIoThreadMain*", "uv_sem_wait"}},
	{TakesServerLock, "PostgreSQL", "src/backend/storage/lmgr/", []string{"ProcSleep", "LWLockAcquire*", "LWLockWaitForVar", "ProcWaitForSignal"}},
	{TakesServerLock, "PostgreSQL", "src/backend/replication/syncrep.c", []string{"SyncRepWaitForLSN"}},
	{ReadsCommand, "Readline", "input.c", []string{"rl_getc", "readline"}},
	{ReadsCommand, "libedit", "src/read.c", []string{"el_wgetc", "el_wgets"}},
	{ReadsCommand, "Python", "Parser/myreadline.c", []string{"PyOS_Readline"}},
	{ReadsCommand, "Bash", "parse.y", []string{"yyparse"}},
	{AsksQuestion, "Bash", "builtins/read.def", []string{"read_builtin"}},
}

// StaticGuard is the function in which C++ waits for a static variable to be initialised.
const StaticGuard = "__cxa_guard_acquire"

// sourceFrames are the waits of libraries that a runtime alone cannot tell the purpose of. File is how the path of a
// frame ends.
var sourceFrames = slices.Concat(pythonFrames, javaFrames, goFrames, rubyFrames)

// OfFrame returns the row of a native frame, or the zero value.
func OfFrame(frame evidence.Frame) Row {
	for _, row := range nativeFrames {
		if Match(frame.Function, row.functions...) {
			return row
		}
	}
	return Row{}
}

// OfStack returns what a native stack says about its wait. The innermost match counts, but that of a condition or a
// prompt gives way to one further out, which says what it is for.
func OfStack(frames []evidence.Frame) Row {
	// A frame further out than this says what the thread is for, and not what it waits for now.
	const innermost = 12
	var found *Row
	for _, frame := range frames[:min(len(frames), innermost)] {
		switch row := OfFrame(frame); row.Meaning {
		case Nothing:
		case AwaitsCondition, ReadsCommand:
			found = cmp.Or(found, &row)
		default:
			if row.Meaning != TakesLock || found == nil {
				return row
			}
		}
	}
	return *cmp.Or(found, &Row{})
}

// OfTask returns the row of the innermost frame of a task that has one, or the zero value.
func OfTask(task *observe.Task) Row {
	const innermost = 12
	for _, frame := range task.Frames[:min(len(task.Frames), innermost)] {
		for _, row := range sourceFrames {
			if strings.HasSuffix(frame.File, row.File) && Match(frame.Function, row.functions...) {
				return row
			}
		}
	}
	return Row{}
}

// WaitsForChild reports whether a task is in a built-in function of its language that is named as the C library's waits
// for a child are. A runtime may carry those out by waiting for SIGCHLD, as Ruby does up to 3.2.
func WaitsForChild(task *observe.Task) bool {
	return len(task.Frames) > 0 && task.Frames[0].Library && task.Frames[0].File == "" &&
		Match(task.Frames[0].Function, "wait", "wait2", "waitpid*", "waitall", "system")
}

// InLibc reports whether a frame is the C library's. In a static program only its name can tell.
func InLibc(frame evidence.Frame) bool {
	return Match(path.Base(frame.Module), "libc.so*", "libc-*", "libpthread*", "ld-musl*", "[vdso]") ||
		Match(frame.Function, "_start", "sccp", "__syscall*", "__timedwait*", "__lll_*", "__futex*", "*_pthread_*", "pthread_*")
}

// ProgramFrames returns a stack from the function that called into the C library, or into a lock of its language.
func ProgramFrames(stack *evidence.Stack) []evidence.Frame {
	if stack == nil {
		return nil
	}
	i := slices.IndexFunc(stack.Frames, func(f evidence.Frame) bool { return !InLibc(f) && OfFrame(f).Meaning != TakesLock })
	if i < 0 {
		return nil
	}
	return stack.Frames[i:]
}

// InInterpreter reports whether a function is an interpreter's own, and so says nothing of its program.
func InInterpreter(function string) bool {
	return Match(function, "Py*", "_Py*", "rb_*", "runtime.*", "os::*", "uv_*", "time_sleep", "signal_*",
		"Perl_*", "perl_*", "zend_*", "zif_*", "execute_ex", "lua*", "execute_command*")
}

// ApplicationFrame returns the frame by which a task's place is best told: the innermost that is neither the standard
// library's nor an installed package's. own is false if there is none, or only the script that starts such a package.
// As this goes by folders, it may word or rank an answer, and no more.
func ApplicationFrame(task *observe.Task) (frame observe.SourceFrame, own bool) {
	installed := func(f observe.SourceFrame) bool {
		return Match(f.File, "*/site-packages/*", "*/dist-packages/*", "*/node_modules/*", "*/gems/*", "*/pkg/mod/*", "*@v*", "*/vendor/*")
	}
	i := slices.IndexFunc(task.Frames, func(f observe.SourceFrame) bool { return !f.Library && !installed(f) })
	if i > 0 && Match(task.Frames[i].File, "<*") && slices.ContainsFunc(task.Frames[:i], installed) { // it was given as a string
		i = -1
	}
	if i < 0 || i == len(task.Frames)-1 && i > 0 && installed(task.Frames[i-1]) && path.Base(path.Dir(task.Frames[i].File)) == "bin" {
		return task.OwnFrame(), false
	}
	return task.Frames[i], true
}
