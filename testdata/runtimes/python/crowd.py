"""A server at rest with N threads that wait for work, until its standard input closes. Usage: crowd.py N."""
import json, os, queue, select, socket, sys, threading, time

jobs = queue.Queue()


def descend(levels):
    return descend(levels - 1) if levels else jobs.get()


def work():
    descend(10)


for _ in range(int(sys.argv[1])):
    threading.Thread(target=work, daemon=True).start()
while len(jobs.not_empty._waiters) < int(sys.argv[1]):
    time.sleep(0.01)
server = socket.create_server(("127.0.0.1", 0))
print(json.dumps({"target": os.getpid()}), flush=True)
select.select([server, sys.stdin], [], [])
