"""Finds a case's own processes, and gives them a clean environment."""
import contextlib
import os
import time

from lab import descendants


def read(pid, name):
    with contextlib.suppress(OSError):
        return open(f"/proc/{pid}/{name}", errors="replace").read()
    return ""


def named(comm, under=None):
    """The case's processes with that name, orphans included unless `under` is given."""
    return [pid for pid in descendants(under or os.getpid()) if read(pid, "comm") == comm + "\n"]


def state(pid):
    return read(pid, "stat").rpartition(") ")[2][:1]


def number(lab, name):
    """Waits for a program to write a number into a file."""
    return int(lab.until(lambda: (lab.dir / name).read_text().strip()))


def word(value):
    """A pattern for a PID or a port."""
    return rf"\b{value}\b"


def clean(lab, **more):
    """An environment that leads to none of the machine's settings."""
    return {"PATH": os.environ["PATH"], "HOME": str(lab.dir), "TMPDIR": str(lab.dir), "LC_ALL": "C", "GIT_CONFIG_NOSYSTEM": "1", **more}


def private(lab, folder):
    """Hides a folder of the machine behind an empty one."""
    lab.run("mount", "-t", "tmpfs", "tmpfs", folder)


def stays(lab, measure, seconds=1.5):
    """Waits until `measure()` has kept its value for that long."""
    def unchanged():
        before = measure()
        time.sleep(seconds)
        return measure() == before
    lab.until(unchanged)


def grows(lab, measure):
    """Waits until `measure()` has grown twice."""
    for _ in range(2):
        before = measure()
        lab.until(lambda: measure() > before)
