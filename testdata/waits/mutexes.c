/* mutexes MODE: blocks on a pthread mutex in one of many ways. The thread or process at fault is named
 * "owner", and the one that waits "waiter". Nothing here outlives its process group. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static struct shared {
	pthread_mutex_t a, b;
	pthread_rwlock_t rw;
	volatile int taken;
} *s;
static const char *mode;
static int pipe_ends[2];

static int is(const char *word) { return strstr(mode, word) != NULL; }
static void forever(void) { for (;;) pause(); }
static void await(int taken) { while (s->taken < taken) usleep(1000); }
static void take(pthread_mutex_t *m) { pthread_mutex_lock(m); __sync_fetch_and_add(&s->taken, 1); }

static pthread_t start(void *(*run)(void *), void *arg) {
	pthread_t t;
	pthread_attr_t attr;
	pthread_attr_init(&attr);
	pthread_attr_setstacksize(&attr, 64 << 10);
	if (pthread_create(&t, &attr, run, arg)) exit(2);
	return t;
}

static void *own(void *unused) {
	char byte;
	prctl(PR_SET_NAME, "owner");
	if (is("rwlock")) pthread_rwlock_wrlock(&s->rw);
	take(&s->a);
	if (is("dead")) return NULL;
	if (is("cycle")) await(2), take(&s->b);
	if (is("reads")) (void)!read(pipe_ends[0], &byte, 1);
	while (is("spins")) continue;
	forever();
	return NULL;
}

static void *wait_for_it(void *unused) {
	prctl(PR_SET_NAME, "waiter");
	await(1);
	if (is("cycle")) take(&s->b);
	if (is("rwlock")) pthread_rwlock_rdlock(&s->rw);
	if (is("timed")) pthread_mutex_timedlock(&s->a, &(struct timespec){time(NULL) + 3600, 0});
	take(&s->a);
	return NULL;
}

/* Healthy: each thread holds the mutex for a while, and the queue is long. */
static void *contend(void *unused) {
	for (;;) {
		take(&s->a);
		if (is("sleeps")) usleep(10000);
		else for (volatile int i = 0; i < 1000000; i++) continue;
		pthread_mutex_unlock(&s->a);
		usleep(100);
	}
	return NULL;
}

/* A pool in which each thread sleeps on a condition variable of its own. */
static void *rest(void *unused) {
	pthread_mutex_t m = PTHREAD_MUTEX_INITIALIZER;
	pthread_cond_t c = PTHREAD_COND_INITIALIZER;
	for (take(&m);;) pthread_cond_wait(&c, &m);
	return NULL;
}

static void *spin(void *unused) { for (;;) usleep(0); return NULL; }

int main(int argc, char **argv) {
	mode = argc > 1 ? argv[1] : "";
	s = mmap(NULL, sizeof *s, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | MAP_SHARED, -1, 0);
	pthread_mutexattr_t attr;
	pthread_mutexattr_init(&attr);
	if (is("inherit")) pthread_mutexattr_setprotocol(&attr, PTHREAD_PRIO_INHERIT);
	if (is("robust")) pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
	if (is("shared")) pthread_mutexattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	if (is("recursive")) pthread_mutexattr_settype(&attr, PTHREAD_MUTEX_RECURSIVE);
	pthread_mutex_init(&s->a, &attr);
	pthread_mutex_init(&s->b, &attr);
	pthread_rwlock_init(&s->rw, NULL);

	if (is("reads")) {
		if (pipe(pipe_ends)) return 2;
		if (!fork()) prctl(PR_SET_NAME, "writer"), forever();
		close(pipe_ends[1]);
	}
	if (is("busy")) start(spin, NULL);
	if (is("pool")) {
		for (int i = 0; i < atoi(argv[2]); i++) start(rest, NULL);
	} else if (is("contended")) {
		for (int i = 0; i < 12; i++) start(contend, NULL);
	} else if (is("self")) {
		take(&s->a);
		wait_for_it(NULL);
	} else if (is("shared")) {
		if (!fork()) own(NULL), _exit(0);
		if (!fork()) wait_for_it(NULL);
		wait(NULL);
	} else {
		start(own, NULL);
		pthread_join(start(wait_for_it, NULL), NULL);
	}
	forever();
}
