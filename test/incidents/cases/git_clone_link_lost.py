"""git clone over HTTP waits for the rest of a pack, on a connection whose other end was lost without a reset."""
import _git
import _net
from _net import FAR, SAYS_FAR, drop, narrow, routed, tcp
from _procs import clean, named, stays, word
from lab import PYTHON, Truth

GROUP, NEEDS = "waits", _git.NEEDS + _net.NEEDS
SERVER = r"""import http.server, os, subprocess, sys
class Git(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        cgi = dict(os.environ, GIT_PROJECT_ROOT=os.getcwd(), GIT_HTTP_EXPORT_ALL="1", PATH_INFO=path, QUERY_STRING=query,
                   REQUEST_METHOD=self.command, CONTENT_TYPE=self.headers.get("Content-Type", ""), GIT_PROTOCOL="version=2")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + subprocess.run(["git", "http-backend"], env=cgi, input=body, stdout=subprocess.PIPE).stdout)
    do_POST = do_GET
http.server.HTTPServer((sys.argv[1], 8080), Git).serve_forever()
"""


def make(lab):
    _git.repository(lab, "origin", 3 << 20)
    router, server = routed(lab)
    narrow(router, "2mbit")
    server.start(PYTHON, lab.write("forge.py", SERVER), FAR, env=clean(lab))
    server.listens(8080)
    clone = lab.start("git", "clone", f"http://{FAR}:8080/origin/.git", "work", env=clean(lab))

    def received():
        return sum(pack.stat().st_size for pack in lab.dir.glob("work/.git/objects/pack/tmp_pack*"))
    lab.until(received)
    drop(router)
    server.vanish()
    stays(lab, received, 3)
    lab.until(lambda: "ESTAB" in tcp(lab, 8080))
    transport, = named("git-remote-http")
    # The address is also in the command line, so the connection or its holder must be named too.
    return Truth(clone.pid, "stuck", says=[SAYS_FAR, rf"{word(transport)}|192\.0\.2\.1:\d+"])
