"""An upload stalls after the handshake, because a router drops full-size packets and sends no ICMP about it."""
import os
import re

import _net
import _sockets
from _net import FAR, SAYS_FAR, SAYS_LOST, drop, routed, tcp
from lab import PYTHON, Truth

GROUP, NEEDS = "waits", _net.NEEDS + _sockets.NEEDS
SERVER = """import http.server, sys
class Store(http.server.BaseHTTPRequestHandler):
    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(201)
        self.end_headers()
http.server.ThreadingHTTPServer((sys.argv[1], 8080), Store).serve_forever()
"""


def make(lab):
    router, server = routed(lab)
    router.sh("ip link set far mtu 1400")
    drop(router, "output", "icmp type destination-unreachable")
    store = server.start(PYTHON, lab.write("store.py", SERVER), FAR)
    server.listens(8080)
    upload = *_sockets.CURL, "--header", "Expect:", f"http://{FAR}:8080/", "--upload-file"
    lab.run(*upload, lab.write("small", "fits"))
    (lab.dir / "artifact").write_bytes(os.urandom(1 << 20))
    client = lab.start(*upload, "artifact")
    lab.until(lambda: re.search(r"backoff:[3-9]", tcp(lab, 8080)))
    return Truth(client.pid, "stuck", innocent=[store.pid], says=[SAYS_FAR, SAYS_LOST])
