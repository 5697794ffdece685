/* Blocks on standard input at the end of the kind of stack that its argument names. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define FRAME static __attribute__((noinline, noipa, used))
#define KEEP() __asm__ volatile("" ::: "memory") /* no tail call */

static volatile int small = 64;

FRAME void wait_here(void) {
	char c;
	(void)!read(0, &c, 1);
	_exit(0);
}
static void (*volatile block)(void) = wait_here;

FRAME void inner(void) { block(); KEEP(); }
FRAME void middle(void) { /* its frame address needs the frame register */
	volatile char *room = __builtin_alloca(small);
	room[0] = 1;
	inner();
	KEEP();
}
FRAME void outer(void) { middle(); KEEP(); }

FRAME void on_signal(int signal) { (void)signal; outer(); KEEP(); }
static void handle(int signal, int flags) {
	struct sigaction action = {.sa_handler = on_signal, .sa_flags = flags};
	sigaction(signal, &action, NULL);
}

FRAME void plain(void) { outer(); KEEP(); }
FRAME void in_handler(void) { handle(SIGUSR1, 0); raise(SIGUSR1); KEEP(); }
FRAME void on_altstack(void) {
	stack_t stack = {.ss_size = 1 << 16};
	stack.ss_sp = mmap(NULL, stack.ss_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	sigaltstack(&stack, NULL);
	handle(SIGUSR1, SA_ONSTACK);
	raise(SIGUSR1);
	KEEP();
}
FRAME void in_vdso(void) { /* the vDSO faults as it stores the time */
	handle(SIGSEGV, 0);
	clock_getres(CLOCK_MONOTONIC, (struct timespec *)(uintptr_t)small);
	KEEP();
}
FRAME void null_call(void) {
	void (*volatile nothing)(void) = NULL;
	handle(SIGSEGV, 0);
	nothing();
	KEEP();
}

/* A function that keeps a frame pointer and calls its argument. */
#if defined(__x86_64__)
static const uint8_t machine_code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#else
static const uint32_t machine_code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#endif
FRAME void jit(void) {
	char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(code, machine_code, sizeof machine_code);
	__builtin___clear_cache(code, code + sizeof machine_code);
	((void (*)(void (*)(void)))code)(outer);
	KEEP();
}

FRAME void recurse(int n) { n ? recurse(n - 1) : outer(); KEEP(); }
FRAME void deep(void) { recurse(2000); KEEP(); }

FRAME void tie_up(void *volatile *record) { /* makes the caller's frame lead back to itself */
	record[0] = (void *)record;
	record[1] = __builtin_return_address(0);
	block();
	KEEP();
}
FRAME void loop(void) {
	volatile char *room = __builtin_alloca(small);
	room[0] = 1;
	tie_up(__builtin_frame_address(0));
	KEEP();
}
FRAME void smashed(void) {
	void *volatile *record = __builtin_frame_address(0);
	record[1] = (void *)0x0000414141414141;
	inner();
	KEEP();
}

/* Leaves a whole chain of return addresses where the next call's frame will be. */
FRAME void long_gone(int n) { if (n) long_gone(n - 1); KEEP(); }
FRAME void roomy(void) {
	volatile char *room = __builtin_alloca(small * 16);
	room[0] = 1;
	inner();
	KEEP();
}
static void (*volatile roomy_pointer)(void) = roomy;
FRAME void stale(void) { long_gone(100); roomy(); KEEP(); }
FRAME void stale_indirect(void) { long_gone(100); roomy_pointer(); KEEP(); }

FRAME void secret(void) {
	volatile char text[64];
	for (int i = 0; i < 64; i++) text[i] = "TOPSECRT"[i % 8];
	outer();
	(void)text[0];
}

/* The parent waits in D until its child, which reads standard input, is done. */
FRAME int child_main(void *unused) { (void)unused; block(); return 0; }
FRAME void in_clone(void) { /* as posix_spawn does */
	static char stack[1 << 16] __attribute__((aligned(16)));
	clone(child_main, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, NULL);
	_exit(0);
}
FRAME void in_vfork(void) {
	if (vfork() == 0) block();
	_exit(0);
}

FRAME void *thread_main(void *unused) { outer(); return unused; }
FRAME void threads(void) {
	pthread_t thread;
	for (int i = 0; i < 3; i++) pthread_create(&thread, NULL, thread_main, NULL);
	outer();
	KEEP();
}

#define KIND(name) {#name, name}
static const struct { const char *name; void (*run)(void); } kinds[] = {
	KIND(plain), KIND(in_handler), KIND(on_altstack), KIND(in_vdso), KIND(null_call), KIND(jit), KIND(deep),
	KIND(loop), KIND(smashed), KIND(stale), KIND(stale_indirect), KIND(secret), KIND(threads),
	KIND(in_clone), KIND(in_vfork),
};

int main(int argc, char **argv) {
	for (size_t i = 0; argc == 2 && i < sizeof kinds / sizeof *kinds; i++)
		if (!strcmp(argv[1], kinds[i].name)) kinds[i].run();
	fputs("usage: block KIND\n", stderr);
	return 2;
}
