// What every generated C program starts with. A step that fails ends the program with a message.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define STDIN 0
#define STDOUT 1
#define must(ok) ((ok) ? (void)0 : fail(#ok))

static char block[4096];
static volatile int configured;

static void fail(const char *what) {
	fprintf(stderr, "%s: %s (errno %d)\n", program_invocation_name, what, errno);
	_exit(1);
}

static void sleep_ms(long ms) {
	struct timespec left = {ms / 1000, ms % 1000 * 1000000};
	while (nanosleep(&left, &left)) {}
}

static void mark(const char *path) {
	char pid[16];
	snprintf(pid, sizeof pid, "%d", getpid());
	must(!symlink(pid, path) || errno == EEXIST);
}

static void await_mark(const char *path) {
	for (struct stat st; lstat(path, &st);) sleep_ms(10);
}

static pthread_t start(void *(*run)(void *)) {
	pthread_t thread;
	must(!pthread_create(&thread, NULL, run, NULL));
	return thread;
}

static pid_t spawn(char *path, char *entry, int in, int out) {
	posix_spawn_file_actions_t actions;
	pid_t pid;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, in, 0);
	posix_spawn_file_actions_adddup2(&actions, out, 1);
	must(!posix_spawn(&pid, path, &actions, NULL, (char *[]){path, entry, NULL}, environ));
	return pid;
}

// Binds or connects a new socket to a path, or to HOST:PORT. Returns -1 if that fails.
static int open_socket(const char *address, int listens) {
	struct sockaddr_un un = {.sun_family = AF_UNIX};
	struct sockaddr_in in = {.sin_family = AF_INET};
	struct sockaddr *to = (struct sockaddr *)&un;
	socklen_t size = sizeof un;
	if (address[0] == '/') {
		strcpy(un.sun_path, address);
	} else {
		char host[16];
		int port;
		must(sscanf(address, "%15[^:]:%d", host, &port) == 2 && inet_aton(host, &in.sin_addr));
		in.sin_port = htons(port);
		to = (struct sockaddr *)&in;
		size = sizeof in;
	}
	int fd = socket(to->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (listens ? bind(fd, to, size) || listen(fd, 64) : connect(fd, to, size)) {
		close(fd);
		return -1;
	}
	return fd;
}

struct queue {
	pthread_mutex_t lock;
	pthread_cond_t not_empty, not_full;
	int length;
};

static void queue_put(struct queue *q) {
	pthread_mutex_lock(&q->lock);
	while (q->length == 4) pthread_cond_wait(&q->not_full, &q->lock);
	q->length++;
	pthread_cond_signal(&q->not_empty);
	pthread_mutex_unlock(&q->lock);
}

static void queue_take(struct queue *q) {
	pthread_mutex_lock(&q->lock);
	while (q->length == 0) pthread_cond_wait(&q->not_empty, &q->lock);
	q->length--;
	pthread_cond_signal(&q->not_full);
	pthread_mutex_unlock(&q->lock);
}
