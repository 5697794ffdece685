"""curl waits on a container's published port, behind which the service waits for a lock that a migration keeps."""
import _net
import _sockets
from lab import PYTHON, Truth, waits_in

GROUP, NEEDS = "waits", _net.NEEDS + _sockets.NEEDS
SERVICE = """import fcntl, http.server
class Api(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        with open("schema.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
        self.send_response(204)
        self.end_headers()
http.server.HTTPServer(("192.0.2.2", 80), Api).serve_forever()
"""
MIGRATION = """import fcntl, time
lock = open("schema.lock", "w")
fcntl.flock(lock, fcntl.LOCK_EX)
print("migrating", flush=True)
time.sleep(600)
"""
PUBLISH = "add table ip nat; add chain ip nat out { type nat hook output priority -100; }; add rule ip nat out tcp dport 8080 dnat to 192.0.2.2:80"


def make(lab):
    container = _net.neighbour(lab)
    lab.run("nft", PUBLISH)
    service = container.start(PYTHON, lab.write("api.py", SERVICE))
    container.listens(80)
    request = *_sockets.CURL, "http://192.0.2.1:8080/"
    lab.run(*request)
    migration = container.start(PYTHON, lab.write("migrate.py", MIGRATION))
    lab.logged("migrating")
    client = lab.start(*request)
    lab.until(lambda: waits_in(service.pid, "flock"))
    return Truth(client.pid, "stuck", culprits=[migration.pid], innocent=[service.pid], says=[r"schema\.lock"])
