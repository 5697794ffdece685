/*
 * Processes for the tests of the readers. As hanglab does, it prints one JSON line once its subject is ready, and
 * ends the subject when its standard input closes, or after two minutes.
 */
#define _GNU_SOURCE
#include <alloca.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NAMED __attribute__((noinline, noclone))

static int ready_pipe[2];
static volatile int flag;
static volatile unsigned long sink;

static void ready(void) { close(ready_pipe[1]); }

static void must(int ok)
{
	if (!ok) {
		perror("subjects");
		kill(0, SIGKILL);
	}
}

NAMED static void *wait_for_flag(void *unused)
{
	while (!flag)
		;
	return unused;
}

NAMED static void compute(void)
{
	for (unsigned long x = 1; !flag; sink = x)
		x = x * 6364136223846793005UL + 1;
}

/* These two leave the general registers as they are. */
NAMED static void iterate(void)
{
	for (double x = 0.3; x < 1 && !flag;)
		x = 3.9 * x * (1 - x);
}

NAMED static void count_in_memory(void)
{
	static unsigned long count;

	while (!flag)
#ifdef __x86_64__
		__asm__ volatile("incq %0" : "+m"(count));
#else
		sink = ++count;
#endif
}

NAMED static void copy_zeros(void)
{
	static char buffer[1 << 20];
	int zero = open("/dev/zero", O_RDONLY);

	while (read(zero, buffer, sizeof(buffer)) > 0)
		;
}

static void spin_lock(void)
{
	pthread_spinlock_t lock;

	pthread_spin_init(&lock, 0);
	pthread_spin_lock(&lock);
	ready();
	pthread_spin_lock(&lock);
}

static void set_flag(int signal) { flag = signal; }

NAMED static void rest(void)
{
	while (pause())
		sink++;
}

/* Every way to try for something in the current folder, with sleeps between. The test holds the locks. */
static void retry(void)
{
	struct sockaddr_in closed = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	struct sockaddr_un missing = {AF_UNIX, "no.sock"};
	socklen_t size = sizeof(closed);
	int folder = open(".", O_RDONLY), bound = socket(AF_INET, SOCK_STREAM, 0), empty[2];
	struct stat info;

	must(!bind(bound, (void *)&closed, size) && !getsockname(bound, (void *)&closed, &size) && !pipe2(empty, O_NONBLOCK));
	must(dup2(empty[0], 40) == 40 && dup2(folder, 41) == 41);
	for (ready();; usleep(20000)) {
		struct flock range = {.l_type = F_WRLCK, .l_start = 10, .l_len = 5};
		struct flock tail = {.l_type = F_RDLCK, .l_whence = SEEK_END, .l_start = -2};
		int fd = open("./lock", O_RDWR), error;

		flock(fd, LOCK_EX | LOCK_NB);
		fcntl(fd, F_SETLK, &range);
		fcntl(fd, F_OFD_SETLK, &tail);
		flock(fd, LOCK_UN);
		close(fd);
		stat("/no/such/file", &info);
		mkdirat(41, "lock", 0700);
		sink = symlink("old", "lock") + link("/dev/null", "lock") + read(40, &error, 1);

		fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
		sink = bind(fd, (void *)&closed, sizeof(closed));
		sink = connect(fd, (void *)&closed, sizeof(closed));
		poll(&(struct pollfd){fd, POLLOUT}, 1, 1000);
		getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
		close(fd);
		fd = socket(AF_UNIX, SOCK_STREAM, 0);
		sink = connect(fd, (void *)&missing, sizeof(missing));
		close(fd);
	}
}

/* Fails on ever new names, and now and then on a lock. */
static void flood(void)
{
	int fd = open("lock", O_RDWR);
	char name[32];

	ready();
	for (unsigned long n = 1;; n++) {
		snprintf(name, sizeof(name), "/no/such/%lu", n);
		if (access(name, F_OK) && n % 300 == 0)
			flock(fd, LOCK_EX | LOCK_NB);
	}
}

static void timers(const char *kind)
{
	struct timeval minute = {60};
	int pair[2];
	timer_t timer;

	must(!socketpair(AF_UNIX, SOCK_STREAM, 0, pair) && dup2(pair[0], 40) == 40 && dup2(pair[1], 41) == 41);
	must(dup2(socket(AF_INET, SOCK_DGRAM, 0), 42) == 42);
	must(!setsockopt(40, SOL_SOCKET, SO_RCVTIMEO, &minute, sizeof(minute)));
	must(!setsockopt(41, SOL_SOCKET, SO_SNDTIMEO, &minute, sizeof(minute)));
	alarm(600);
	if (strcmp(kind, "alarm"))
		alarm(0);
	if (!strncmp(kind, "posix", 5)) {
		struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = strstr(kind, "usr1") ? SIGUSR1 : SIGALRM};

		must(!timer_create(strstr(kind, "cpu") ? CLOCK_PROCESS_CPUTIME_ID : CLOCK_MONOTONIC, &event, &timer));
		if (!strstr(kind, "unset"))
			must(!timer_settime(timer, 0, &(struct itimerspec){.it_value = {600}}, NULL));
		if (strstr(kind, "cancelled"))
			must(!timer_settime(timer, 0, &(struct itimerspec){}, NULL));
		if (strstr(kind, "expired")) {
			must(!sigprocmask(SIG_BLOCK, &(sigset_t){{1 << (SIGALRM - 1)}}, NULL));
			must(!timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 1}}, NULL));
			must(sigwaitinfo(&(sigset_t){{1 << (SIGALRM - 1)}}, NULL) == SIGALRM);
		}
		for (int more = strstr(kind, "crowd") ? 300 : 3; more > 0; more--)
			must(!timer_create(CLOCK_MONOTONIC, NULL, &timer));
	}
	ready();
	rest();
}

static void *wait_in_epoll(void *unused)
{
	epoll_wait(epoll_create1(0), &(struct epoll_event){}, 1, -1);
	_exit(1);
	return unused;
}

/* Below a stack that is not in memory, it passes pointers to a page that is not either, in calls that fail unread. */
NAMED static void poke(char *untouched, int set)
{
	for (int round = 0;; round++) {
		if (round == 2)
			ready();
		if (epoll_wait(set, &(struct epoll_event){}, 1, 0) < 0)
			_exit(1);
		syscall(SYS_faccessat, AT_FDCWD, untouched, -1);
		syscall(SYS_connect, -1, untouched, 16);
	}
}

/* Ends at any signal and at any EINTR. */
static void *fragile(void *unused)
{
	char *untouched = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	pthread_t thread;

	for (int number = 1; number < SIGRTMIN; number++)
		signal(number, _exit);
	must(!pthread_create(&thread, NULL, wait_in_epoll, NULL));
	sink = (unsigned long)alloca(32 << 10);
	poke(untouched, epoll_create1(0));
	return unused;
}

static void pin(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	must(!sched_setaffinity(0, sizeof(set), &set));
}

static void run(char **argv)
{
	const char *name = argv[0];
	pthread_t thread;

	if (!strcmp(name, "spin_lock"))
		spin_lock();
	if (!strcmp(name, "retry"))
		retry();
	if (!strcmp(name, "flood"))
		flood();
	if (!strcmp(name, "timers"))
		timers(argv[1]);
	if (!strcmp(name, "fragile"))
		fragile(NULL);
	if (!strcmp(name, "exec"))
		must(execvp(argv[1], argv + 1) == 0);
	if (!strcmp(name, "crowd"))
		sink = nice(10);
	for (int n = strcmp(name, "crowd") ? 0 : atoi(argv[1]); n > 1; n--)
		must(!pthread_create(&thread, NULL, wait_for_flag, NULL));
	if (!strcmp(name, "rest") || !strcmp(name, "hog"))
		pin(atoi(argv[1]));
	if (!strcmp(name, "hog")) {
		alarm(2);
		must(!sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}));
	}
	signal(SIGUSR1, set_flag);
	ready();
	if (!strcmp(name, "compute"))
		compute();
	if (!strcmp(name, "iterate"))
		iterate();
	if (!strcmp(name, "count"))
		count_in_memory();
	if (!strcmp(name, "zeros"))
		copy_zeros();
	if (strcmp(name, "rest"))
		wait_for_flag(NULL);
	rest();
}

int main(int argc, char **argv)
{
	pid_t subject;
	char none;

	if (argc < 2 || pipe2(ready_pipe, O_CLOEXEC) || (subject = fork()) < 0)
		return 2;
	if (!subject) {
		setpgid(0, 0);
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		run(argv + 1);
	}
	ready();
	sink = read(ready_pipe[0], &none, 1);
	printf("{\"target\":%d}\n", subject);
	fflush(stdout);
	poll(&(struct pollfd){0, POLLIN}, 1, 120000);
	kill(-subject, SIGKILL);
	return waitpid(subject, NULL, 0) != subject;
}
