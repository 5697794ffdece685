/*
 * loops MODE [NAME]: a program that goes round and round, and makes the file "set" after its first round.
 *
 *   lockf, ofd   tries a lock on NAME, and sleeps   turns    takes that lock whenever it is free, and lets go
 *   hammer       tries flock with no pause          create   tries to make the lock file NAME
 *   connect      tries the Unix socket NAME         bind     tries the port in the file NAME
 *   awaits       looks for the file NAME            ticks    prints a line
 *   flag         sleeps until a flag is set         copies   reads a file between sleeps
 *   backoff      sleeps for ten minutes
 *   spins        holds a lock on NAME, and spins    sums     holds it, and computes
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/un.h>
#include <unistd.h>

static const char *mode, *name;
static volatile int flag;
static volatile unsigned long sum;
static int is(const char *other) { return !strcmp(mode, other); }

__attribute__((noinline)) static void await_flag(void) { while (!flag) continue; }
__attribute__((noinline)) static void add_up(void) { for (unsigned long n = 1;; n++) sum += n * n; }

static void round_once(void) {
	static char buffer[4096];
	struct flock whole = {.l_type = F_WRLCK};
	int fd = -1, port;
	if (is("lockf") || is("ofd") || is("turns")) {
		fd = open(name, O_RDWR | O_CREAT, 0600);
		if (!fcntl(fd, is("ofd") ? F_OFD_SETLK : F_SETLK, &whole)) usleep(30000);
	} else if (is("hammer")) {
		flock(fd = open(name, O_RDONLY), LOCK_EX | LOCK_NB);
	} else if (is("create")) {
		fd = open(name, O_WRONLY | O_CREAT | O_EXCL, 0600);
	} else if (is("connect")) {
		struct sockaddr_un at = {AF_UNIX};
		strncpy(at.sun_path, name, sizeof at.sun_path - 1);
		(void)!connect(fd = socket(AF_UNIX, SOCK_STREAM, 0), (void *)&at, sizeof at);
	} else if (is("bind")) {
		FILE *file = fopen(name, "r");
		if (!file || fscanf(file, "%d", &port) != 1) exit(2);
		fclose(file);
		struct sockaddr_in at = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
		(void)!bind(fd = socket(AF_INET, SOCK_STREAM, 0), (void *)&at, sizeof at);
	} else if (is("awaits")) {
		(void)!access(name, F_OK);
	} else if (is("ticks")) {
		(void)!write(1, "tick\n", 5);
	} else if (is("copies")) {
		(void)!read(fd = open("/dev/zero", O_RDONLY), buffer, sizeof buffer);
	}
	if (fd >= 0) close(fd);
}

int main(int argc, char **argv) {
	mode = argv[1], name = argv[2];
	if ((is("spins") || is("sums")) && name) flock(open(name, O_RDWR | O_CREAT, 0600), LOCK_EX);
	round_once();
	close(creat(getenv("SET") ?: "set", 0600));
	if (is("spins")) await_flag();
	if (is("sums")) add_up();
	if (is("backoff")) sleep(600);
	for (;; round_once())
		if (!is("hammer")) usleep(100000);
}
