"""Facts about a case's own source, small upstream servers, and clients that get no answer."""
import re
import time

from _sockets import ask

SILENT = """import socket
door, held = socket.create_server(("127.0.0.1", 9000)), []
print("upstream is up", flush=True)
while True:
    held.append(door.accept()[0])
    held[-1].recv(65536)
    print("asked", len(held), flush=True)
"""
REFUSING = """import http.server
class Busy(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        self.send_response(503)
        self.send_header("Content-Length", "9")
        self.end_headers()
        self.wfile.write(b"try later")
server = http.server.ThreadingHTTPServer(("127.0.0.1", 9000), Busy)
print("upstream is up", flush=True)
server.serve_forever()
"""


def frame(function, file, source, text):
    """The pattern of `function (file:line)`, for the one line of the source that holds `text`."""
    [line] = [number for number, line in enumerate(source.splitlines(), 1) if text in line]
    return rf"{function}.*{re.escape(file)}:{line}\b"


def word(fact):
    return rf"\b{fact}\b"


def upstream(lab, source):
    """Listens on port 9000. SILENT reads requests and never answers. REFUSING answers each at once with 503 and a body."""
    server = lab.python("upstream.py", source)
    lab.logged("upstream is up")
    return server


def log(lab):
    return (lab.dir / "log").read_text(errors="replace")


def stays(*processes, seconds=1.5):
    """Proves that none of the processes ends for a while."""
    time.sleep(seconds)
    assert all(process.poll() is None for process in processes), "it did not hang"


def unanswered(lab, port, path, count):
    """Starts clients, proves that they get no answer, and returns their PIDs."""
    clients = [ask(lab, port, path) for _ in range(count)]
    stays(*clients)
    return [client.pid for client in clients]
