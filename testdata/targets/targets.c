/* targets: processes that are hard on a collector without being stuck.
 *
 *   targets MODE [ARG...]    prints {"target":PID} once the target is ready
 *
 * The target is a child that dies with this process, which ends when its standard input closes or
 * after HANGLAB_TTL seconds. Several modes do their one thing when the target gets SIGUSR1.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define FRAME __attribute__((noinline, noclone))
#define KEEP() __asm__ volatile("" ::: "memory")
#define MUST(x) do { if ((long)(x) < 0) { perror(#x); exit(2); } } while (0)

static int ready_fd = -1;
static char **args;

static void ready(void) { (void)!write(ready_fd, "", 1); }
static void forever(void) { for (;;) pause(); }

static void await_usr1(void) {
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGUSR1);
	while (sigwaitinfo(&set, NULL) < 0) {}
}

static pthread_t thread(void *(*fn)(void *)) {
	pthread_t t;
	if (pthread_create(&t, NULL, fn, NULL)) _exit(2);
	return t;
}

static void *brief(void *_) { usleep(rand() % 500); return NULL; }
static void *ticker(void *_) { for (;;) usleep(200); return NULL; }
static void *spawner(void *_) { for (;;) pthread_join(thread(brief), NULL); return NULL; }

/* Threads wake, start and end all the time. */
static void m_churn(void) {
	for (int i = 0; i < 3; i++) { thread(ticker); thread(spawner); }
	ready();
	forever();
}

/* Ends if its wait is ever interrupted, as a stop and resume would do. */
static void m_eintr(void) {
	struct epoll_event event;
	int set = epoll_create1(0);
	ready();
	epoll_wait(set, &event, 1, -1);
}

/* Opens as many of 200,000 descriptors as it may, and reads from the last. */
static void m_descriptors(void) {
	struct rlimit limit = {200010, 200010};
	if (setrlimit(RLIMIT_NOFILE, &limit)) {
		MUST(getrlimit(RLIMIT_NOFILE, &limit));
		limit.rlim_cur = limit.rlim_max;
		MUST(setrlimit(RLIMIT_NOFILE, &limit));
	}
	for (rlim_t i = 10; i < limit.rlim_cur && i < 200000; i++) MUST(dup(0));
	int ends[2];
	char c;
	MUST(pipe(ends));
	ready();
	(void)!read(ends[0], &c, 1);
}

static void m_named(void) { prctl(PR_SET_NAME, args[2]); ready(); forever(); }
static void m_exit(void) { ready(); await_usr1(); }

static void m_setuid(void) {
	ready();
	await_usr1();
	MUST(setuid(65534));
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	forever();
}

static void *exec_sleep(void *_) {
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	await_usr1();
	execlp("sleep", "sleep", "600", NULL);
	_exit(2);
}
static void m_exec(void) { ready(); exec_sleep(NULL); }
static void m_thread_exec(void) { thread(exec_sleep); ready(); forever(); }

/* Runs itself again with the same arguments and no address randomisation, so stat does not change. */
static void reexec(void) { execl("/proc/self/exe", "targets", "--again", NULL); _exit(2); }
static void m_same_exec(void) { MUST(personality(ADDR_NO_RANDOMIZE)); dup2(ready_fd, 9); reexec(); }

static void *sleeper(void *_) { prctl(PR_SET_PDEATHSIG, SIGKILL); forever(); return NULL; }
static void m_leader_exit(void) { thread(sleeper); ready(); await_usr1(); syscall(SYS_exit, 0); }

/* Spins, and counts real-time signals, which the kernel never merges, in the file ARG. */
static volatile unsigned *counter;
static void count(int _) { ++*counter; }
FRAME void spin_inner(void) { for (;;) KEEP(); }
FRAME void spin_outer(void (*volatile inner)(void)) { inner(); KEEP(); }
static void m_count(void) {
	int fd = open(args[2], O_RDWR | O_CREAT, 0600);
	MUST(ftruncate(fd, sizeof *counter));
	counter = mmap(NULL, sizeof *counter, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	signal(40, count);
	ready();
	spin_outer(spin_inner);
}

#define M(name) {#name, m_##name}
static const struct { const char *name; void (*run)(void); } modes[] = {
	M(churn), M(eintr), M(descriptors), M(named), M(exit), M(setuid), M(exec), M(thread_exec), M(same_exec),
	M(leader_exit), M(count),
};

static pid_t start(void (*run)(void)) {
	int ends[2];
	char c;
	MUST(pipe(ends));
	pid_t pid = fork();
	MUST(pid);
	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		int null = open("/dev/null", O_RDWR);
		for (int fd = 0; fd < 3; fd++) dup2(null, fd);
		close(ends[0]);
		ready_fd = ends[1];
		run();
		_exit(0);
	}
	close(ends[1]);
	if (read(ends[0], &c, 1) != 1) exit(2);
	close(ends[0]);
	return pid;
}

/* Gives one PID to a new process, named after its generation, every ARG microseconds. Only for a
 * PID namespace of the caller's own. */
static int generation;
static void m_generation(void) { ready(); forever(); }
static pid_t start_at(pid_t want) {
	char text[32];
	snprintf(text, sizeof text, "gen-%d.", ++generation);
	prctl(PR_SET_NAME, text); /* inherited, so the child never has another name */
	int fd = open("/proc/sys/kernel/ns_last_pid", O_WRONLY);
	MUST(write(fd, text, snprintf(text, sizeof text, "%d", want - 1)));
	close(fd);
	return start(m_generation);
}

static void reuse(int interval) {
	const pid_t want = 30000;
	struct pollfd in = {0, POLLIN, 0};
	pid_t pid = start_at(want);
	printf("{\"target\":%d}\n", want);
	fflush(stdout);
	alarm(600);
	while (!ppoll(&in, 1, &(struct timespec){0, (1 + rand() % interval) * 1000L}, NULL)) {
		kill(pid, SIGKILL);
		waitpid(pid, NULL, 0);
		pid = start_at(want);
	}
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
}

int main(int argc, char **argv) {
	sigset_t usr1;
	sigemptyset(&usr1);
	sigaddset(&usr1, SIGUSR1);
	sigprocmask(SIG_BLOCK, &usr1, NULL);
	args = argv;
	if (argc == 2 && !strcmp(argv[1], "--again")) {
		signal(SIGPIPE, SIG_IGN);
		ready_fd = 9;
		ready();
		await_usr1();
		reexec();
	}
	if (argc == 3 && !strcmp(argv[1], "reuse")) return reuse(atoi(argv[2])), 0;
	for (size_t i = 0; argc > 1 && i < sizeof modes / sizeof *modes; i++) {
		if (strcmp(argv[1], modes[i].name)) continue;
		signal(SIGCHLD, SIG_IGN); /* a target that exits is reaped at once */
		pid_t target = start(modes[i].run);
		printf("{\"target\":%d}\n", target);
		fflush(stdout);
		poll(&(struct pollfd){0, POLLIN, 0}, 1, 1000 * (getenv("HANGLAB_TTL") ? atoi(getenv("HANGLAB_TTL")) : 30));
		return 0;
	}
	return 2;
}
