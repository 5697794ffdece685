"""Has 500 threads wait for a lock that is never released. It ends when its input closes."""

import json
import os
import sys
import threading

held = threading.Lock()
held.acquire()
ballast = b"x" * (64 << 20)
for _ in range(500):
    threading.Thread(target=held.acquire, daemon=True).start()
print(json.dumps({"target": os.getpid()}), flush=True)
sys.stdin.read()
