/*
 * server MODE [UPSTREAM_PORT_FILE]: a small TCP server with one flaw, or none. It writes its port to the file that
 * the variable PORT names, "port" by default, and answers each request with "ok".
 *
 *   well      answers at once             slow      takes 20 ms over each request
 *   paused    never accepts               deaf      accepts, and never reads
 *   mute      reads, and never answers    leaky     never closes, with a limit of 16 descriptors
 *   spins     spins at the first request  holds     an event loop that keeps requests, as for a long poll
 *   proxy     an event loop that passes each request to the upstream, and its answer back
 *   prefork   a master and two workers, which ask the upstream if there is one
 *   spawns    like paused, after starting a program that inherits the listener
 *   threads   a thread for each client, which asks the upstream
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

static const char *mode, *upstream;
static int is(const char *name) { return !strcmp(mode, name); }

static struct sockaddr_in loopback(int port) {
	return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static int listen_and_tell(void) {
	struct sockaddr_in at = loopback(0);
	socklen_t size = sizeof at;
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	char draft[64];
	if (bind(fd, (void *)&at, size) || listen(fd, 64) || getsockname(fd, (void *)&at, &size)) exit(2);
	snprintf(draft, sizeof draft, "port.%d", getpid());
	FILE *file = fopen(draft, "w");
	fprintf(file, "%d", ntohs(at.sin_port));
	fclose(file);
	rename(draft, getenv("PORT") ?: "port");
	return fd;
}

static int ask_upstream(void) {
	int port, fd = socket(AF_INET, SOCK_STREAM, 0);
	FILE *file = fopen(upstream, "r");
	if (!file || fscanf(file, "%d", &port) != 1) exit(2);
	fclose(file);
	struct sockaddr_in at = loopback(port);
	if (connect(fd, (void *)&at, sizeof at) || write(fd, "ask\n", 4) != 4) exit(2);
	return fd;
}

__attribute__((noinline)) static void stand_still(void) { for (;;) sleep(600); }
__attribute__((noinline)) static void spin_for_ever(void) { for (;;) __asm__ volatile(""); }

static void *serve(void *client_fd) {
	int client = (long)client_fd;
	char text[256];
	if (is("deaf")) stand_still();
	if (read(client, text, sizeof text) > 0) {
		if (is("mute")) stand_still();
		if (is("spins")) spin_for_ever();
		if (is("slow")) usleep(20000);
		if (upstream) {
			int fd = ask_upstream();
			(void)!read(fd, text, sizeof text);
			close(fd);
		}
		(void)!send(client, "ok\n", 3, MSG_NOSIGNAL);
	}
	if (!is("leaky")) close(client);
	return NULL;
}

static void accept_for_ever(int listener) {
	for (pthread_t thread;;) {
		long client = accept(listener, NULL, NULL);
		if (client < 0) usleep(100000);
		else if (is("threads")) pthread_create(&thread, NULL, serve, (void *)client), pthread_detach(thread);
		else serve((void *)client);
	}
}

static void watch(int set, int fd) { epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}}); }

static void event_loop(int listener) {
	static int client_of[1024];
	int set = epoll_create1(0);
	char text[256];
	watch(set, listener);
	for (struct epoll_event event; epoll_wait(set, &event, 1, -1) == 1;) {
		int fd = event.data.fd;
		if (fd == listener) watch(set, accept(listener, NULL, NULL));
		else if (read(fd, text, sizeof text) <= 0) close(fd);
		else if (client_of[fd]) (void)!send(client_of[fd], "ok\n", 3, MSG_NOSIGNAL), client_of[fd] = 0, close(fd);
		else if (is("proxy")) {
			int asked = ask_upstream();
			client_of[asked] = fd;
			watch(set, asked);
		}
	}
}

int main(int argc, char **argv) {
	mode = argv[1], upstream = argv[2];
	if (is("leaky")) setrlimit(RLIMIT_NOFILE, &(struct rlimit){16, 16});
	int listener = listen_and_tell();
	if (is("spawns") && !fork()) execlp("env", "env", "R=heir", "sleep", "600", NULL);
	if (is("paused") || is("spawns")) stand_still();
	if (is("proxy") || is("holds")) event_loop(listener);
	if (!is("prefork")) accept_for_ever(listener);
	for (int i = 0; i < 2; i++)
		if (!fork()) prctl(PR_SET_NAME, "worker"), accept_for_ever(listener);
	prctl(PR_SET_NAME, "master");
	for (;;) poll(NULL, 0, 600000);
}
