"""Ruby forks while another thread is inside a C library, so the child waits for a mutex whose owner was not copied."""
import re

from lab import Truth, children, waits_in

GROUP, NEEDS = "waits", ["ruby", "gcc"]
LIBRARY = """#include <pthread.h>
#include <unistd.h>
static pthread_mutex_t cache = PTHREAD_MUTEX_INITIALIZER;
int geo_lookup(int slow_backend) {
    char answer;
    pthread_mutex_lock(&cache);
    int got = slow_backend < 0 ? 0 : read(slow_backend, &answer, 1);
    pthread_mutex_unlock(&cache);
    return got;
}
"""
SOURCE = """require "fiddle"
require "io/nonblock"
lookup = Fiddle::Function.new(Fiddle.dlopen(ARGV[0])["geo_lookup"], [Fiddle::TYPE_INT], Fiddle::TYPE_INT)
backend, answer = IO.pipe
backend.nonblock = false
warmer = Thread.new { lookup.call(backend.fileno); warn "released by #{Thread.current.native_thread_id}"; sleep }
sleep 0.01 until File.read("/proc/self/task/#{warmer.native_thread_id || $$}/stack").include?("pipe_read")
fork { lookup.call(-1) }
answer.write "."
loop { sleep 1 }
"""


def make(lab):
    parent = lab.start("ruby", lab.write("server.rb", SOURCE), lab.build("libgeo.c", LIBRARY, "-shared -fPIC"))
    owner = lab.until(lambda: re.search(r"released by (\d+)\n", (lab.dir / "log").read_text()))[1]
    child, = children(parent.pid)
    lab.until(lambda: waits_in(child, "futex_wait"))
    # The parent's copy of the mutex is free, and nothing that the parent does can free the child's.
    return Truth(child, "stuck", innocent=[parent.pid], says=[rf"\b{owner}\b", "geo_lookup"])
