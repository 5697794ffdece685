"""A job crawls without being killed, because its heap leaves no room under its cgroup's limit for the file that it maps."""
from _limits import hits, memory, uncached
from lab import Truth

GROUP, NEEDS = "waits", ["gcc"]
ALONE = True  # it raises the memory and I/O pressure of the whole host
SOURCE = r"""#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
char *heap;
int main(void) {
    heap = memset(malloc(44 << 20), 1, 44 << 20);
    volatile char *index = mmap(NULL, 32 << 20, PROT_READ, MAP_SHARED, open("index", O_RDONLY), 0);
    madvise((void *)index, 32 << 20, MADV_RANDOM);
    for (long query = 0; query < 100000000; query++) index[random() % (32 << 20)];
    puts("done");
}
"""


def make(lab):
    uncached(lab, "index", 32 << 20)
    program = lab.build("matcher.c", SOURCE)
    group = memory(lab, 48 << 20)
    job = group.start(program)
    lab.until(lambda: hits(group) > 100 and job.poll() is None)
    return Truth(job.pid, "busy", says=[rf"memory\.(max|limit)|\b48(\.0)? ?Mi?B|{48 << 20}"])
