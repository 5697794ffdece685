"""A tiny FUSE server that mirrors a folder, and can be told to take some kinds of request and never answer them.

    share = _fuse.Mount(lab, "share", {"reports/q3.csv": "text"})  # share.path, share.pid; share.store is the real folder
    share.stall("READ", "WRITE")                                   # any of OPCODES; with no arguments, all of them
    reader = lab.start("cat", share.path / "reports/q3.csv")
    share.holds("READ")                                            # waits until the server has taken such a request

Names and attributes are never cached. File contents are, unless `direct` is set. `delay` slows every answer.
The mount is aborted and removed when the lab closes. A case must not itself touch `share.path` after `stall`.
"""
import ctypes
import errno
import os
import pathlib
import struct
import sys
import time

OPCODES = {1: "LOOKUP", 3: "GETATTR", 4: "SETATTR", 9: "MKDIR", 10: "UNLINK", 14: "OPEN", 15: "READ", 16: "WRITE", 17: "STATFS",
           18: "RELEASE", 20: "FSYNC", 25: "FLUSH", 26: "INIT", 27: "OPENDIR", 28: "READDIR", 29: "RELEASEDIR", 35: "CREATE"}
UNANSWERED = {2, 36, 42}  # FORGET, INTERRUPT, BATCH_FORGET
MNT_FORCE, MNT_DETACH, FATTR_SIZE, MAX_WRITE = 1, 2, 8, 1 << 16
libc = ctypes.CDLL(None, use_errno=True)


class Mount:
    def __init__(self, lab, name="mnt", files=None, direct=False, delay=0):
        self.lab, self.path, self.state = lab, lab.dir / name, lab.dir / f".fuse{len(list(lab.dir.glob('.fuse*')))}"
        self.store = self.state / "store"
        for folder in self.path, self.store:
            folder.mkdir(parents=True)
        for file, text in (files or {}).items():
            lab.write(self.store / file, text)
        (self.state / "stalled").touch()
        (self.state / "held").touch()
        (self.state / "mountpoint").write_text(str(self.path))  # kept off the command line, which reports quote
        self.pid = lab.python("mirrorfs.py", pathlib.Path(__file__).read_text(), int(direct), delay, cwd=self.state).pid
        lab.undo.append(lambda: abort(self.path))
        lab.until(lambda: os.path.ismount(self.path))

    def stall(self, *opcodes):
        assert set(opcodes) <= set(OPCODES.values()), opcodes
        (self.state / "stalled").write_text(" ".join(opcodes or OPCODES.values()))

    def holds(self, opcode=""):
        self.lab.until(lambda: any(opcode in ("", held) for held in (self.state / "held").read_text().split()))


def abort(path):
    """Fails every request in flight on this one mount, and removes it."""
    libc.umount2(bytes(path), MNT_FORCE | MNT_DETACH)


class Server:
    """Mounts `mountpoint`. There is one method for each opcode: it takes the file's real path and the request's body."""

    def __init__(self, mountpoint, store, direct=False):
        self.device, self.paths, self.direct = os.open("/dev/fuse", os.O_RDWR), [None, os.fsencode(store)], direct
        options = f"fd={self.device},rootmode=40000,user_id=0,group_id=0,allow_other"
        if libc.mount(b"mirrorfs", os.fsencode(mountpoint), b"fuse.mirrorfs", 0, options.encode()):
            raise OSError(ctypes.get_errno(), "mount")

    def serve(self, answers=lambda opcode: True):
        while True:
            try:
                request = os.read(self.device, 2 * MAX_WRITE)
            except OSError:
                return
            _, number, unique, node = struct.unpack_from("IIQQ", request)
            opcode, error, body = OPCODES.get(number, "UNKNOWN"), 0, b""
            if number in UNANSWERED or not answers(opcode):
                continue
            try:
                body = getattr(self, opcode)(self.paths[node], request[40:]) or b""
            except OSError as failure:
                error = failure.errno
            try:
                os.write(self.device, struct.pack("IiQ", 16 + len(body), -error, unique) + body)
            except OSError:
                pass  # the caller has gone

    def attributes(self, path):
        s = os.stat(path)
        return struct.pack("6Q10I", s.st_ino, s.st_size, s.st_blocks, 0, 0, 0, 0, 0, 0, s.st_mode, s.st_nlink, s.st_uid, s.st_gid, 0, 4096, 0)

    def child(self, path, name):
        return path + b"/" + name.split(b"\0")[0]

    def LOOKUP(self, path, name):
        path = self.child(path, name)
        if path not in self.paths:
            self.paths.append(path)
        return struct.pack("Q32x", self.paths.index(path)) + self.attributes(path)

    def SETATTR(self, path, body):
        valid, size = struct.unpack_from("I12xQ", body)
        if valid & FATTR_SIZE:
            os.truncate(path, size)
        return self.GETATTR(path, body)

    def MKDIR(self, path, body):
        os.mkdir(self.child(path, body[8:]))
        return self.LOOKUP(path, body[8:])

    def CREATE(self, path, body):
        open(self.child(path, body[16:]), "ab").close()
        return self.LOOKUP(path, body[16:]) + self.OPEN(path, body)

    def READ(self, path, body):
        offset, size = struct.unpack_from("8xQI", body)
        with open(path, "rb") as file:
            return os.pread(file.fileno(), size, offset)

    def WRITE(self, path, body):
        offset, size = struct.unpack_from("8xQI", body)
        with open(path, "r+b") as file:
            return struct.pack("I4x", os.pwrite(file.fileno(), body[40:40 + size], offset))

    def READDIR(self, path, body):
        offset, = struct.unpack_from("8xQ", body)
        for name in sorted(os.listdir(path))[offset:offset + 1]:
            return struct.pack("QQI4x", 1, offset + 1, len(name)) + name + bytes(-len(name) % 8)

    def INIT(self, *_): return struct.pack("4I4xI40x", 7, 31, MAX_WRITE, 1 << 5, MAX_WRITE)  # with big writes
    def GETATTR(self, path, _): return bytes(16) + self.attributes(path)
    def OPEN(self, *_): return struct.pack("8xI4x", self.direct)
    def OPENDIR(self, *_): return bytes(16)
    def UNLINK(self, path, name): os.unlink(self.child(path, name))
    def STATFS(self, *_): return struct.pack("5Q3I28x", *[1 << 20] * 5, 4096, 255, 4096)
    def UNKNOWN(self, *_): raise OSError(errno.ENOSYS, "")
    RELEASE = RELEASEDIR = FLUSH = FSYNC = lambda *_: None


def answers(opcode):
    if opcode in pathlib.Path("stalled").read_text().split():
        with open("held", "a") as held:
            print(opcode, file=held)
        return False
    time.sleep(float(sys.argv[2]))
    return True


if __name__ == "__main__":
    Server(pathlib.Path("mountpoint").read_text(), "store", direct=int(sys.argv[1])).serve(answers)
