/* The main thread joins "joined", which waits for a mutex that follows an empty list. "joiner" joins the main thread. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

static struct {
	void *next, *prev, *spare[4];
	long count;
	pthread_mutex_t lock;
} queue = {&queue, &queue, {&queue, &queue}, 7, PTHREAD_MUTEX_INITIALIZER};

static void *take(void *unused)
{
	prctl(PR_SET_NAME, "joined");
	pthread_mutex_lock(&queue.lock);
	return unused;
}

static void *join(void *thread)
{
	prctl(PR_SET_NAME, "joiner");
	pthread_join((pthread_t)thread, NULL);
	return NULL;
}

int main(void)
{
	pthread_t joined, joiner;

	alarm(120);
	pthread_mutex_lock(&queue.lock);
	pthread_create(&joined, NULL, take, NULL);
	pthread_create(&joiner, NULL, join, (void *)pthread_self());
	return pthread_join(joined, NULL);
}
