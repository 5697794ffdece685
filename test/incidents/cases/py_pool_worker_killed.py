"""A worker of a multiprocessing pool is killed in the middle of a task, and map waits for ever for the lost result."""
import os
import re
import signal

from lab import Truth, children, waits_in

GROUP, NEEDS = "runtime", []
SOURCE = """import multiprocessing, os, threading, time
def shrink(photo):
    if photo == 3:
        print(f"large photo in {os.getpid()}.", flush=True)
        time.sleep(600)
def shrink_album():
    with multiprocessing.Pool(2) as pool:
        pool.map(shrink, range(8), chunksize=1)
def heartbeat():
    while True:
        time.sleep(1)
threading.Thread(target=heartbeat, daemon=True).start()
shrink_album()
"""


def make(lab):
    job = lab.python("thumbnails.py", SOURCE)
    victim = int(lab.until(lambda: re.search(r"large photo in (\d+)\.", (lab.dir / "log").read_text()))[1])
    os.kill(victim, signal.SIGKILL)
    workers = lab.until(lambda: len(now := children(job.pid)) == 2 and victim not in now and now)
    lab.until(lambda: all(any(waits_in(pid, frame) for pid in workers) for frame in ("pipe_read", "futex_wait")))
    # The dead worker has been reaped and replaced. Those that are left have nothing to do.
    return Truth(job.pid, "explained", may_cycle=True, innocent=workers, says=[r"shrink_album.*thumbnails\.py:8\b"])
