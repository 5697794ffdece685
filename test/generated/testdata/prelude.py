"""What every generated Python program starts with. A step that fails prints its traceback."""
# ruff: noqa: F401 - the steps use these modules
import contextlib
import fcntl
import os
import queue
import select
import socket
import struct
import sys
import threading
import time

STDIN, STDOUT = 0, 1
BLOCK = bytes(4096)
configured = False


def mark(path):
    with contextlib.suppress(FileExistsError):
        os.symlink(str(os.getpid()), path)


def await_mark(path):
    while not os.path.lexists(path):
        time.sleep(0.01)


def start(run):
    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def spawn(path, entry, stdin, stdout):
    import subprocess  # it takes as long to import as all the rest

    return subprocess.Popen([path, entry], stdin=stdin, stdout=stdout)


def open_socket(address, listens):
    """Binds or connects a new socket to a path, or to HOST:PORT. Returns None if that fails."""
    host, _, port = address.partition(":")
    end = socket.socket(socket.AF_INET if port else socket.AF_UNIX)
    try:
        (end.bind if listens else end.connect)((host, int(port)) if port else address)
    except OSError:
        end.close()
        return None
    if listens:
        end.listen(64)
    return end
