// Waits on the kernel's objects and limits, one for each mode. A process that matters names itself.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/io_uring.h>
#include <linux/userfaultfd.h>
#include <mqueue.h>
#include <netinet/in.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *mode;
static int is(const char *name) { return !strcmp(mode, name); }
static void name(const char *comm) { prctl(PR_SET_NAME, comm); }
static void set(void) { close(creat("set", 0644)); }

static int child(const char *comm) {
	if (fork()) return 0;
	name(comm);
	return 1;
}

static int listener(void) {
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	struct sockaddr_in here = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	if (bind(fd, (void *)&here, sizeof here) || listen(fd, 8)) exit(1);
	return fd;
}

static void semaphores(void) {
	int id = semget(0x5e3a0001, 2, IPC_CREAT | 0600), door = is("sem-turns") ? listener() : -1;
	struct sembuf take = {1, -1, is("sem-lock") || is("sem-turns") ? SEM_UNDO : 0};
	semctl(id, 1, SETVAL, !is("sem-work"));
	if (!is("sem-work") && child("holder")) {
		semop(id, &take, 1);
		if (is("sem-gone")) exit(0);
		if (is("sem-stopped")) raise(SIGSTOP);
		door < 0 ? pause() : accept(door, NULL, NULL);
	}
	if (is("sem-gone")) wait(NULL);
	while (semctl(id, 1, GETVAL)) usleep(1000);
	if (child("waiter")) semop(id, &take, 1);
}

static void queues(void) {
	struct { long type; char text[4096]; } message = {1, ""};
	int id = msgget(0x5e3a0002, IPC_CREAT | 0600);
	if (!is("msg-server")) {
		msgsnd(id, &message, 1, 0);
		if (child("reader")) {
			msgrcv(id, &message, 1, 1, 0);
			is("msg-client") ? raise(SIGSTOP) : pause();
		}
	}
	for (struct msqid_ds state; !msgctl(id, IPC_STAT, &state) && state.msg_qnum;) usleep(1000);
	if (!child("waiter")) return;
	while (is("msg-full")) msgsnd(id, &message, sizeof message.text, 0);
	if (is("msg-client")) msgsnd(id, &message, 1, 0);
	msgrcv(id, &message, 1, is("msg-client") ? getpid() : 0, 0);
}

static void posix_queue(void) {
	char text[8] = "";
	close(mq_open("/jobs", O_CREAT | O_RDWR, 0600, &(struct mq_attr){.mq_maxmsg = 2, .mq_msgsize = sizeof text}));
	if (is("mq-full") && child("reader")) mq_open("/jobs", O_RDONLY), pause();
	if (!child("waiter")) return;
	for (mqd_t queue = mq_open("/jobs", is("mq-full") ? O_WRONLY : O_RDONLY);;)
		is("mq-full") ? mq_send(queue, text, 1, 0) : mq_receive(queue, text, sizeof text, NULL);
}

static void ring(void) {
	struct io_uring_params p = {0};
	int fd = syscall(SYS_io_uring_setup, 4, &p), ends[2];
	char byte, *queue = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, IORING_OFF_SQ_RING);
	struct io_uring_sqe *request = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, IORING_OFF_SQES);
	if (fd < 0 || pipe(ends)) exit(1);
	*request = is("uring-accept") ? (struct io_uring_sqe){.opcode = IORING_OP_ACCEPT, .fd = listener()}
	                              : (struct io_uring_sqe){.opcode = IORING_OP_READ, .fd = ends[0], .addr = (long)&byte, .len = 1};
	*(unsigned *)(queue + p.sq_off.tail) = 1;
	syscall(SYS_io_uring_enter, fd, !is("uring-empty"), 1, IORING_ENTER_GETEVENTS, NULL, 0);
}

static void faults(void) {
	const long page = sysconf(_SC_PAGESIZE);
	int fd = syscall(SYS_userfaultfd, 0);
	volatile char *memory = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct uffdio_register lazy = {.range = {(long)memory, page}, .mode = UFFDIO_REGISTER_MODE_MISSING};
	if (ioctl(fd, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) || ioctl(fd, UFFDIO_REGISTER, &lazy)) exit(1);
	if (!is("fault-alone") && child("handler")) {
		if (is("fault-stopped")) raise(SIGSTOP);
		for (struct uffd_msg event; read(fd, &event, sizeof event) > 0;) ioctl(fd, UFFDIO_ZEROPAGE, &(struct uffdio_zeropage){.range = lazy.range});
	}
	name("guest");
	(void)*memory;
}

// search looks things up in a mapped file for ever, beside a heap of so many MiB.
static void search(long heap_mib) {
	struct stat file;
	int fd = open("data", O_RDONLY);
	if (fstat(fd, &file)) exit(1);
	posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	mmap(NULL, heap_mib << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	volatile char *data = mmap(NULL, file.st_size, PROT_READ, MAP_SHARED, fd, 0);
	madvise((void *)data, file.st_size, MADV_RANDOM);
	for (long at = 0; at < file.st_size; at += 4096) (void)data[at];
	for (set();;) (void)data[random() % (is("thrash") ? file.st_size : 4096)];
}

static void read_directly(void) {
	static char block[65536] __attribute__((aligned(4096)));
	for (int fd = open("data", O_RDONLY | O_DIRECT); pread(fd, block, sizeof block, 0) > 0;) set();
}

static void *rest(void *unused) { return pause(), unused; }

static void *run_job(void *unused) {
	if (child("job")) closefrom(3), set(), flock(open("lock", O_RDONLY), LOCK_EX);
	return wait(NULL), unused;
}

// run keeps a lock that its job wants, and waits for that job with a timeout.
static void run(long timeout_ms) {
	pthread_t thread;
	sem_t done;
	name("runner");
	sem_init(&done, 0, 0);
	flock(creat("lock", 0644), LOCK_EX);
	pthread_create(&thread, NULL, run_job, NULL);
	for (struct timespec at;; sem_timedwait(&done, &at)) {
		clock_gettime(CLOCK_REALTIME, &at);
		at.tv_nsec += timeout_ms * 1000000;
		at.tv_sec += at.tv_nsec / 1000000000, at.tv_nsec %= 1000000000;
	}
}

// ProcSleep is named as the function in which PostgreSQL waits for a lock.
__attribute__((noipa)) void ProcSleep(void) {
	sem_t latch;
	sem_init(&latch, 1, 0);
	while (sem_wait(&latch)) {}
}

int main(int argc, char **argv) {
	pthread_t thread;
	mode = argv[1];
	if (!strncmp(mode, "sem-", 4)) semaphores();
	if (!strncmp(mode, "msg-", 4)) queues();
	if (!strncmp(mode, "mq-", 3)) posix_queue();
	if (!strncmp(mode, "uring-", 6)) ring();
	if (!strncmp(mode, "fault-", 6)) faults();
	if (is("thrash") || is("cached")) search(atol(argv[argc - 1]));
	if (is("runner")) run(atol(argv[argc - 1]));
	if (is("backend")) ProcSleep();
	if (is("direct")) read_directly();
	while (is("threads") && !pthread_create(&thread, NULL, rest, NULL)) {}
	if (is("threads")) set();
	for (pid_t pid; is("forks");) {
		if (!(pid = fork())) _exit(0);
		if (pid < 0) set(), usleep(100000);
	}
	while (is("inotify"))
		if (inotify_init() < 0) set(), usleep(100000);
	for (;;) pause();
}
