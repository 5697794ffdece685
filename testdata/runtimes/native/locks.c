// Puts two threads in the state that the argument names, and prints "ready" before the last call of each blocks.
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t mutexes[2];
static pthread_rwlock_t rwlocks[2] = {PTHREAD_RWLOCK_INITIALIZER, PTHREAD_RWLOCK_INITIALIZER};
static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t met;
static const char *scene;
static volatile long rounds;

static int is(const char *name) { return strcmp(scene, name) == 0; }

static inline __attribute__((always_inline)) void take_second(long self) {
	pthread_mutex_lock(&mutexes[!self]); // second lock
	rounds++;
}

static inline __attribute__((always_inline)) void take_both(long self) {
	pthread_mutex_lock(&mutexes[self]);
	pthread_barrier_wait(&met);
	take_second(self); // second call
	rounds++;
}

static void *run(void *argument) {
	long self = (long)argument;
	if (is("recursive") || is("plain")) {
		take_both(self); // first call
	} else if (is("writers")) {
		pthread_rwlock_wrlock(&rwlocks[self]);
		pthread_barrier_wait(&met);
		self ? pthread_rwlock_rdlock(&rwlocks[0]) : pthread_rwlock_wrlock(&rwlocks[1]);
	} else if (is("reader")) {
		if (self) pthread_rwlock_rdlock(&rwlocks[0]);
		pthread_barrier_wait(&met);
		self ? pause() : pthread_rwlock_wrlock(&rwlocks[0]);
	} else if (is("condition")) {
		pthread_barrier_wait(&met);
		pthread_mutex_lock(&mutexes[0]);
		pthread_cond_wait(&work, &mutexes[0]);
	} else {
		for (pthread_barrier_wait(&met);; usleep(200)) {
			is("busy rwlock") ? pthread_rwlock_wrlock(&rwlocks[0]) : pthread_mutex_lock(&mutexes[0]);
			usleep(2000);
			is("busy rwlock") ? pthread_rwlock_unlock(&rwlocks[0]) : pthread_mutex_unlock(&mutexes[0]);
		}
	}
	return (void *)rounds;
}

int main(int argc, char **argv) {
	pthread_t thread;
	pthread_mutexattr_t type;
	scene = argv[argc - 1];
	pthread_mutexattr_init(&type);
	if (!is("plain")) pthread_mutexattr_settype(&type, PTHREAD_MUTEX_RECURSIVE);
	pthread_barrier_init(&met, NULL, 3);
	for (long i = 0; i < 2; i++) pthread_mutex_init(&mutexes[i], &type);
	for (long i = 0; i < 2; i++) pthread_create(&thread, NULL, run, (void *)i);
	pthread_barrier_wait(&met);
	puts("ready");
	fflush(stdout);
	pause();
}
