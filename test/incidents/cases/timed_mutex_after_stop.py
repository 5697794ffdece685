"""A process that was stopped and continued is back in its hour-long wait for a shared mutex that another process keeps."""
import signal

from lab import Truth, waits_in

GROUP, NEEDS = "waits", ["gcc"]
SOURCE = """#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
int main(void) {
    int fd = open("counters.shm", O_RDWR | O_CREAT, 0600), first = lseek(fd, 0, SEEK_END) == 0;
    if (ftruncate(fd, 4096)) return 1;
    pthread_mutex_t *lock = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    pthread_mutexattr_t shared;
    pthread_mutexattr_init(&shared);
    pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    if (first) pthread_mutex_init(lock, &shared);
    if (pthread_mutex_timedlock(lock, &(struct timespec){time(NULL) + 3600})) return 1;
    fputs("got it\\n", stderr);
    pause();
}
"""


def make(lab):
    program = lab.build("tally.c", SOURCE)
    holder = lab.start(program)
    lab.logged("got it")
    waiter = lab.start(program)
    for frame, then in ("futex_wait", signal.SIGSTOP), ("do_signal_stop", signal.SIGCONT):
        lab.until(lambda: waits_in(waiter.pid, frame))
        waiter.send_signal(then)
    lab.until(lambda: waits_in(waiter.pid, "futex_wait_restart"))
    return Truth(waiter.pid, "stuck", culprits=[holder.pid], says=[rf"\b{holder.pid}\b"])
