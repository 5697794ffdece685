"""A signal arrives while a C program holds its log mutex, and the handler takes the same mutex."""
import signal

from lab import Truth, waits_in

GROUP, NEEDS = "runtime", ["gcc"]
SOURCE = """#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static volatile int generation;
static void reopen_log(int signal) {
    pthread_mutex_lock(&log_lock);
    generation++;
    pthread_mutex_unlock(&log_lock);
}
int main(void) {
    signal(SIGHUP, reopen_log);
    pthread_mutex_lock(&log_lock);
    fputs("flushing\\n", stderr);
    sleep(600);
    pthread_mutex_unlock(&log_lock);
}
"""


def make(lab):
    relay = lab.start(lab.build("relay.c", SOURCE, "-g"))
    lab.logged("flushing")
    relay.send_signal(signal.SIGHUP)
    lab.until(lambda: waits_in(relay.pid, "futex_wait"))
    return Truth(relay.pid, "deadlock", culprits=[relay.pid], says=[r"reopen_log.*relay\.c:8\b"])
