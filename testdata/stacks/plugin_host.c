/* One thread waits inside the library that the argument names, and the main thread outside it. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static __attribute__((noinline, noipa)) int wait_here(void) {
	char c;
	(void)!read(0, &c, 1);
	_exit(0);
}

static void *thread_main(void *run) { return (void *)(long)((int (*)(int (*)(void)))run)(wait_here); }

int main(int argc, char **argv) {
	void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
	pthread_t thread;
	if (!library) {
		fputs("usage: plugin_host LIBRARY\n", stderr);
		return 2;
	}
	pthread_create(&thread, NULL, thread_main, dlsym(library, "plugin_run"));
	return pthread_join(thread, NULL) != 0;
}
