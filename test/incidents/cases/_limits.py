"""A cgroup and a small disk, both removed with the case."""
import contextlib
import os
import pathlib
import signal


class Cgroup:
    """Lies below the case's own cgroup on version 1, and below the root on version 2."""

    def __init__(self, lab, controller):
        root = pathlib.Path("/sys/fs/cgroup")
        self.lab, self.v1 = lab, (root / controller).is_dir()
        if self.v1:
            own, = (path for _, names, path in (line.strip().split(":", 2) for line in open("/proc/self/cgroup")) if controller in names.split(","))
            root = root / controller / own.lstrip("/")
        self.path = root / f"job-{lab.dir.name}"
        self.path.mkdir()
        lab.undo.append(lambda: lab.until(self._remove))

    def _remove(self):
        for pid in self.get("cgroup.procs").split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        self.path.rmdir()
        return True

    def set(self, name, value):
        (self.path / name).write_text(str(value))

    def get(self, name):
        return (self.path / name).read_text()

    def start(self, *argv):
        return self.lab.start(*argv, preexec_fn=lambda: self.set("cgroup.procs", os.getpid()))


def memory(lab, size):
    group = Cgroup(lab, "memory")
    group.set("memory.limit_in_bytes" if group.v1 else "memory.max", size)
    return group


def hits(group):
    """How often the cgroup has run into its memory limit."""
    if group.v1:
        return int(group.get("memory.failcnt"))
    return int(dict(line.split() for line in group.get("memory.events").splitlines())["max"])


def uncached(lab, name, size):
    """A file on disk, of which nothing is in the page cache."""
    with open(lab.dir / name, "wb") as file:
        file.write(b"x" * size)
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def disk(lab, name):
    """Mounts an empty ext4 of 96 MiB at `name`."""
    (lab.dir / name).mkdir()
    lab.run("mkfs.ext4", "-q", "disk.img", "96M")
    lab.run("mount", "-o", "loop", "disk.img", name)
    return lab.dir / name
