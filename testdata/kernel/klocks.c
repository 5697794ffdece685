/*
 * Leaves a process waiting inside the kernel, behind a FUSE server that takes a request and never answers it.
 *
 *   klocks SCENARIO
 *
 * It prints one line of JSON, and ends everything when its standard input closes. Its mounts are in a namespace of
 * its own. A second FUSE mount stays healthy, so that there is always an innocent server.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <linux/loop.h>
#include <net/if.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIZE = 1 << 20, FOLDERS = 100, FILES = 200, LIFETIME_MS = 1200 * 1000 };

static volatile struct {
	int stall, delay_us, held; /* the opcode that gets no answer, the delay of all others, and the server that holds one */
	int ready;
} *shared;
static pid_t target, owner, server;
static char dir[] = "/tmp/klocks.XXXXXX";

static long must(long result, const char *what)
{
	if (result < 0) {
		perror(what);
		exit(1);
	}
	return result;
}
#define MUST(call) must((long)(call), #call)

static pid_t spawn(const char *name)
{
	pid_t pid = MUST(fork());

	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		prctl(PR_SET_NAME, name);
		close(0);
		close(1);
	}
	return pid;
}

/* RUN starts a process that does one thing, and gives its PID. */
#define RUN(name, ...) ({ pid_t pid_ = spawn(name); if (!pid_) { __VA_ARGS__; _exit(0); } pid_; })

static void attributes(struct fuse_attr *attr, uint64_t node)
{
	*attr = (struct fuse_attr){.ino = node, .size = SIZE, .nlink = 1, .mode = node < FILES ? S_IFDIR | 0777 : S_IFREG | 0666};
}

/* Names that start with d are folders, those with f are files, and no others exist. */
static void serve(int device, int sick)
{
	static char in[2 * SIZE], out[SIZE];
	struct fuse_in_header *request = (void *)in;
	char *body = in + sizeof *request;

	while (read(device, in, sizeof in) > 0 || errno == EINTR) {
		struct fuse_out_header head = {.unique = request->unique};
		struct iovec answer[] = {{&head, sizeof head}, {out, 0}};
		size_t *size = &answer[1].iov_len;

		if (request->opcode == FUSE_FORGET || request->opcode == FUSE_BATCH_FORGET || request->opcode == FUSE_INTERRUPT)
			continue;
		if (sick && (int)request->opcode == shared->stall) {
			shared->held = getpid();
			continue;
		}
		if (sick && shared->delay_us)
			usleep(shared->delay_us);
		memset(out, 0, 256);
		switch (request->opcode) {
		case FUSE_INIT:
			*(struct fuse_init_out *)out = (struct fuse_init_out){.major = 7, .minor = 31, .max_write = 1 << 16, .flags = FUSE_PARALLEL_DIROPS};
			*size = sizeof(struct fuse_init_out);
			break;
		case FUSE_LOOKUP: {
			struct fuse_entry_out *entry = (void *)out;

			if (body[0] != 'd' && body[0] != 'f') {
				head.error = -ENOENT;
				break;
			}
			entry->nodeid = (body[0] == 'd' ? FOLDERS : FILES) + atoi(body + 1);
			entry->entry_valid = entry->attr_valid = 3600;
			attributes(&entry->attr, entry->nodeid);
			*size = sizeof *entry;
			break;
		}
		case FUSE_GETATTR:
			((struct fuse_attr_out *)out)->attr_valid = 3600;
			attributes(&((struct fuse_attr_out *)out)->attr, request->nodeid);
			*size = sizeof(struct fuse_attr_out);
			break;
		case FUSE_OPEN:
		case FUSE_OPENDIR:
			((struct fuse_open_out *)out)->open_flags = FOPEN_KEEP_CACHE;
			if (request->opcode == FUSE_OPEN && ((struct fuse_open_in *)body)->flags & O_NONBLOCK)
				((struct fuse_open_out *)out)->open_flags |= FOPEN_DIRECT_IO;
			*size = sizeof(struct fuse_open_out);
			break;
		case FUSE_READ:
			*size = ((struct fuse_read_in *)body)->size;
			break;
		case FUSE_WRITE:
			((struct fuse_write_out *)out)->size = ((struct fuse_write_in *)body)->size;
			*size = sizeof(struct fuse_write_out);
			break;
		case FUSE_MKDIR:
		case FUSE_RENAME:
			head.error = -EPERM;
			break;
		default:
			head.error = -ENOSYS;
		}
		head.len = sizeof head + *size;
		if (writev(device, answer, 2) < 0 && errno != ENOENT)
			break;
	}
}

/* With twins a second process serves the mount, through a descriptor of its own. */
static pid_t mount_fuse(const char *point, int sick, int twins)
{
	int device = MUST(open("/dev/fuse", O_RDWR));
	char options[96];
	pid_t pid;

	snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", device);
	MUST(mkdir(point, 0777));
	MUST(mount("klocks", point, "fuse.klocks", 0, options));
	pid = RUN(sick ? "sickfs" : "healthyfs", serve(device, sick));
	if (twins)
		RUN("sickfs", int own = MUST(open("/dev/fuse", O_RDWR)); MUST(ioctl(own, FUSE_DEV_IOC_CLONE, &device)); close(device); serve(own, sick));
	close(device);
	return pid;
}

static void await_held(void)
{
	while (!shared->held)
		usleep(2000);
	server = shared->held;
}

/* Waits until a thread has been in state D for a few looks in a row. */
static void await_blocked(pid_t tid)
{
	char path[64], text[512] = "";

	snprintf(path, sizeof path, "/proc/%d/stat", tid);
	for (int looks = 0; looks < 3; usleep(2000)) {
		int fd = MUST(open(path, O_RDONLY));

		looks = MUST(read(fd, text, sizeof text - 1)) && strstr(text, ") D ") ? looks + 1 : 0;
		close(fd);
	}
}

/* Returns memory whose first use waits for the server. */
static char *stalled_page(void)
{
	int fd = MUST(open("sick/f1", O_RDONLY));
	char *page = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);

	close(fd);
	shared->stall = FUSE_READ;
	return page;
}

#define OWNER(...) (owner = RUN("owner", __VA_ARGS__), await_held())
#define WAITER(...) (target = RUN("waiter", __VA_ARGS__), await_blocked(target))

static void folder(void)
{
	shared->stall = FUSE_MKDIR;
	OWNER(mkdir("sick/d1/new", 0777));
	WAITER(rmdir("sick/d1/old"));
}

/* The target is the parent of all but one of 300 waiters. */
static void crowd(void)
{
	folder();
	target = RUN("parent", pid_t all[299];
		for (int i = 0; i < 299; i++) all[i] = RUN("waiter", rmdir("sick/d1/old"));
		for (int i = 0; i < 299; i++) await_blocked(all[i]);
		shared->ready = 1;
		wait(NULL));
	while (!shared->ready)
		usleep(2000);
}

static void renames(void)
{
	shared->stall = FUSE_RENAME;
	OWNER(rename("sick/d1/f1", "sick/d2/new"));
	WAITER(rename("sick/d3/f2", "sick/d4/new"));
}

static void position(void)
{
	int fd = MUST(open("sick/f1", O_RDONLY));
	char byte;

	shared->stall = FUSE_READ;
	OWNER(MUST(read(fd, &byte, 1)));
	WAITER(lseek(fd, 0, SEEK_SET));
}

static void pipe_lock(void)
{
	int ends[2];
	char byte;

	MUST(pipe(ends));
	OWNER(MUST(write(ends[1], stalled_page(), 100)));
	WAITER(MUST(read(ends[0], &byte, 1)));
}

/* To map a file that is open for direct I/O, mmap first waits for its cached pages, with mmap_lock in its hand. */
static void address_space(void)
{
	int cached = MUST(open("sick/f1", O_RDONLY)), direct = MUST(open("sick/f1", O_RDONLY | O_NONBLOCK));
	char path[64];

	shared->stall = FUSE_READ;
	RUN("reader", MUST(read(cached, path, 1)));
	await_held();
	await_blocked(owner = RUN("owner", MUST(mmap(NULL, SIZE, PROT_READ, MAP_PRIVATE, direct, 0))));
	snprintf(path, sizeof path, "/proc/%d/clear_refs", owner);
	WAITER(MUST(write(MUST(open(path, O_WRONLY)), "1", 1)));
}

/* A look-up holds its folder's lock for reading. */
static void readers(void)
{
	MUST(access("sick/d1", F_OK));
	shared->stall = FUSE_LOOKUP;
	OWNER(access("sick/d1/missing", F_OK));
	WAITER(mkdir("sick/d1/new", 0777));
}

static void *hold_folder(void *unused)
{
	mkdir("sick/d1/new", 0777);
	return NULL;
}

/* The owner is one thread of a process whose other thread is stuck on something else. */
static void one_thread(void)
{
	pthread_t thread;
	int ends[2];

	shared->stall = FUSE_MKDIR;
	OWNER(MUST(pipe(ends)); pthread_create(&thread, NULL, hold_folder, NULL); for (;;) MUST(write(ends[1], dir, sizeof dir)));
	WAITER(rmdir("sick/d1/old"));
}

/* The worker of a loop device holds the lock of the file behind it. */
static void kernel_thread(void)
{
	struct loop_config config = {.fd = MUST(open("sick/f1", O_RDWR)), .info.lo_flags = LO_FLAGS_AUTOCLEAR};
	int control = MUST(open("/dev/loop-control", O_RDWR)), loop;
	static char block[4096] __attribute__((aligned(4096)));
	char path[32];

	do { /* another program may take a free device first */
		snprintf(path, sizeof path, "/dev/loop%ld", MUST(ioctl(control, LOOP_CTL_GET_FREE)));
		loop = MUST(open(path, O_RDWR | O_DIRECT));
	} while (ioctl(loop, LOOP_CONFIGURE, &config) && errno == EBUSY && !close(loop));
	/* On Linux 5.10 closing the file takes its lock, so the stage could not exit with it open. */
	close(config.fd);
	shared->stall = FUSE_WRITE;
	OWNER(MUST(write(loop, block, sizeof block)));
	WAITER(MUST(write(MUST(open("sick/f1", O_WRONLY)), block, 1)));
	owner = 0;
}

/* This one stops all network configuration on the host. */
static void rtnl(void)
{
	int fd = MUST(socket(AF_INET, SOCK_DGRAM, 0));
	struct ifreq lo = {.ifr_name = "lo"};

	OWNER(ioctl(fd, SIOCGIFCONF, &(struct ifconf){.ifc_len = 4096, .ifc_buf = stalled_page()}));
	WAITER(ioctl(fd, SIOCGIFADDR, &lo));
}

static void lookup(void)
{
	MUST(symlink("../sick/d1", "healthy.d/link"));
	shared->stall = FUSE_LOOKUP;
	target = RUN("waiter", access("healthy.d/link/f7", F_OK));
	await_held();
}

static void fault(void)
{
	target = RUN("waiter", _exit(*(volatile char *)stalled_page()));
	await_held();
}

/* Nothing is stuck: eight processes hand a folder's lock around, and rest in between. */
static void hot(void)
{
	shared->delay_us = 2000;
	for (int i = 0; i < 8; i++)
		target = RUN("worker", for (;;) { mkdir("sick/d1/new", 0777); if (i % 2 == 0) usleep(50000); });
}

/* The same with a queue so long that a waiter does not run for seconds. */
static void slow_queue(void)
{
	shared->delay_us = 30000;
	for (int i = 0; i < 60; i++)
		target = RUN("worker", for (;;) mkdir("sick/d1/new", 0777));
	await_blocked(target);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*make)(void);
	} scenarios[] = {
		{"folder", folder}, {"crowd", crowd}, {"renames", renames}, {"position", position}, {"pipe", pipe_lock},
		{"address_space", address_space}, {"readers", readers}, {"one_thread", one_thread}, {"kernel_thread", kernel_thread},
		{"rtnl", rtnl}, {"lookup", lookup}, {"twins", lookup}, {"fault", fault}, {"hot", hot}, {"slow_queue", slow_queue},
	};
	size_t i = 0;
	pid_t stage;

	while (argc == 2 && i < sizeof scenarios / sizeof *scenarios && strcmp(argv[1], scenarios[i].name))
		i++;
	if (argc != 2 || i == sizeof scenarios / sizeof *scenarios) {
		fputs("usage: klocks SCENARIO\n", stderr);
		return 2;
	}
	shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	MUST(mkdtemp(dir) ? 0 : -1);
	MUST(prctl(PR_SET_CHILD_SUBREAPER, 1));
	/* The death of the stage kills the servers, which fails their requests and so frees every waiter. */
	if (!(stage = MUST(fork()))) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		MUST(unshare(CLONE_NEWNS));
		MUST(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
		MUST(mount("klocks", dir, "tmpfs", 0, NULL));
		MUST(chdir(dir));
		MUST(mkdir("healthy.d", 0777));
		mount_fuse("healthy", 0, 0);
		server = mount_fuse("sick", 1, !strcmp(argv[1], "twins"));
		MUST(access("healthy/f1", F_OK));
		MUST(access("sick/f1", F_OK));
		alarm(120);
		scenarios[i].make();
		alarm(0);
		dprintf(1, "{\"scenario\":\"%s\",\"target\":%d,\"culprit\":%d,\"owner\":%d}\n", argv[1], target, server, owner);
		close(1);
		pause();
	}
	close(1);
	poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, LIFETIME_MS);
	kill(stage, SIGKILL);
	while (wait(NULL) > 0)
		;
	return rmdir(dir);
}
