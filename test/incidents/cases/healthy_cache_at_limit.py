"""A file server rests in a cgroup that page cache has filled to its memory limit."""
import _sockets
from _limits import hits, memory, uncached
from lab import PYTHON, Truth

GROUP, NEEDS = "healthy", _sockets.NEEDS
ALONE = True  # it raises the memory and I/O pressure of the whole host


def make(lab):
    uncached(lab, "video", 64 << 20)
    group = memory(lab, 48 << 20)
    server = group.start(PYTHON, "-m", "http.server", "--bind", "127.0.0.1", 8123)
    _sockets.get(lab, 8123)
    lab.run(*_sockets.CURL, "--output", "/dev/null", "http://127.0.0.1:8123/video")
    lab.until(lambda: hits(group))
    return Truth(server.pid, "healthy")
