"""Deadlocks two threads, and ends when its standard input closes."""
import ctypes
import os
import sys
import threading
import time

accounts, ledger, have_one = threading.RLock(), threading.RLock(), threading.Barrier(2)


def debit():
    with accounts:
        have_one.wait()
        ledger.acquire()


def audit():
    with ledger:
        have_one.wait()
        accounts.acquire()


# Where Yama allows only that, a user may read the memory of a process that says so.
SET_PTRACER = 0x59616D61
ctypes.CDLL(None).prctl(SET_PTRACER, ctypes.c_ulong(-1), 0, 0, 0)
for work in debit, audit:
    threading.Thread(target=work, name=work.__name__ + "-worker", daemon=True).start()
time.sleep(0.2)
print('{"target":%d}' % os.getpid(), flush=True)
sys.stdin.read()
