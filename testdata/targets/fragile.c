// Processes that a careless reader would harm. Each prints a line, and waits until its input closes.
//   fragile lease FILE    maps FILE as code and holds a write lease on it
//   fragile notify DIR    asks for SIGIO when a file in DIR is read
//   fragile untouched     waits with a large buffer on its stack that it never wrote to
//   fragile deep N DEPTH  has N threads, each with a stack of its own DEPTH frames
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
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

int main(int argc, char **argv) {
	if (!strcmp(argv[1], "lease")) {
		// The lease lasts as long as the mapping, and with no descriptor only /proc/locks shows it.
		int fd = open(argv[2], O_RDONLY);
		if (mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0) == MAP_FAILED || fcntl(fd, F_SETLEASE, F_WRLCK) || close(fd)) return 1;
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
