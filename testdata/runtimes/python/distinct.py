"""N threads that each wait in a function of their own, until standard input closes.

Usage: distinct.py locks|sockets N. Each waits for its own lock, or for an answer from this process.
"""
import json, os, socket, sys, threading

count, scope = int(sys.argv[2]), {}
exec(compile("".join(f"def job{i}(wait):\n    wait()\n" for i in range(count)), "jobs.py", "exec"), scope)  # noqa: S102
threading.stack_size(256 << 10)
server, accepted = socket.create_server(("127.0.0.1", 0)), []
for i in range(count):
    if sys.argv[1] == "locks":
        lock = threading.Lock()
        lock.acquire()
        wait = lock.acquire
    else:
        client = socket.create_connection(server.getsockname())
        accepted.append(server.accept())
        client.send(b"?")
        wait = lambda client=client: client.recv(1)
    threading.Thread(target=scope[f"job{i}"], args=(wait,), daemon=True).start()
server.close()
print(json.dumps({"target": os.getpid()}), flush=True)
sys.stdin.read()
os._exit(0)
