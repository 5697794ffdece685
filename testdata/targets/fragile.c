// Processes that a careless reader would harm. Each prints a line, and waits until its input closes.
//   fragile lease FILE    maps FILE as code and holds a write lease on it
//   fragile plugin LIB    maps LIB itself, holds a write lease on it, and waits within it. The lease is taken by
//                         a child that has exited, so that /proc/locks hides it in a PID namespace
//   fragile dlopen LIB    waits within LIB, which the dynamic loader has loaded. With a third argument it leases LIB too
//   fragile hidden FILE   has FILE open, with a write lease that is hidden in the same way
//   fragile notify DIR    asks for SIGIO when a file in DIR is read
//   fragile untouched     waits with a large buffer on its stack that it never wrote to
//   fragile deep N DEPTH  has N threads, each with a stack of its own DEPTH frames
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static int depth;
static pthread_barrier_t all;
static volatile int sink;

void left(int, long), right(int, long);
#define STEP(name, mark)                                \
	__attribute__((noinline)) void name(int n, long path) { \
		if (n) (path & 1 ? left : right)(n - 1, path >> 1);   \
		else for (pthread_barrier_wait(&all); !sink;) pause(); \
		sink = mark;                                          \
	}
STEP(left, 1)
STEP(right, 2)

static void *work(void *path) {
	left(depth, (long)path);
	return 0;
}

__attribute__((noinline)) int wait_for_input(void) {
	char buffer[48 << 10];
	printf("{\"target\": %d}\n", getpid());
	fflush(stdout);
	return read(0, buffer, 1) < 0;
}

// A break of the lease sends this process SIGIO, which ends it.
static int open_with_hidden_lease(const char *path) {
	int fd = open(path, O_RDONLY), status = 1;
	if (!fork()) _exit(fcntl(fd, F_SETLEASE, F_WRLCK) != 0);
	if (wait(&status) < 0 || status || fcntl(fd, F_SETOWN, getpid())) exit(1);
	return fd;
}

// load maps the segments of a library as the dynamic loader would, and returns its entry point.
static void *load(int fd) {
	Elf64_Ehdr header;
	Elf64_Phdr s;
	char *base = mmap(0, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (pread(fd, &header, sizeof header, 0) < 0) exit(1);
	for (int i = 0; i < header.e_phnum && pread(fd, &s, sizeof s, header.e_phoff + i * sizeof s) > 0; i++) {
		long skip = s.p_offset % getpagesize();
		int access = PROT_READ | (s.p_flags & PF_X ? PROT_EXEC : 0) | (s.p_flags & PF_W ? PROT_WRITE : 0);
		if (s.p_type == PT_LOAD) mmap(base + s.p_vaddr - skip, s.p_filesz + skip, access, MAP_PRIVATE | MAP_FIXED | MAP_POPULATE, fd, s.p_offset - skip);
	}
	close(fd);
	return base + header.e_entry;
}

int main(int argc, char **argv) {
	if (!strcmp(argv[1], "lease")) {
		// The lease lasts as long as the mapping, and with no descriptor only /proc/locks shows it.
		int fd = open(argv[2], O_RDONLY);
		if (mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0) == MAP_FAILED || fcntl(fd, F_SETLEASE, F_WRLCK) || close(fd)) return 1;
	} else if (!strcmp(argv[1], "plugin") || !strcmp(argv[1], "dlopen")) {
		int (*call)(int (*)(void)) = argv[1][0] == 'p' ? load(open_with_hidden_lease(argv[2])) : dlsym(dlopen(argv[2], RTLD_NOW), "plugin_call");
		if (argc > 3) open_with_hidden_lease(argv[2]);
		return call(wait_for_input) ? 2 : 0;
	} else if (!strcmp(argv[1], "hidden")) {
		open_with_hidden_lease(argv[2]);
	} else if (!strcmp(argv[1], "notify")) {
		if (fcntl(open(argv[2], O_RDONLY), F_NOTIFY, DN_ACCESS)) return 1;
	} else if (!strcmp(argv[1], "deep")) {
		pthread_t thread;
		pthread_attr_t small;
		pthread_attr_init(&small);
		pthread_attr_setstacksize(&small, 128 << 10);
		pthread_barrier_init(&all, 0, atoi(argv[2]) + 1);
		depth = atoi(argv[3]);
		for (long i = atoi(argv[2]); i--;)
			if (pthread_create(&thread, &small, work, (void *)i)) return 1;
		pthread_barrier_wait(&all);
	}
	return wait_for_input() ? 2 : 0;
}
