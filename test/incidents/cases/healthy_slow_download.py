"""A script waits for curl, which is making steady progress over a slow link."""
import _net
import _sockets
from _net import FAR, narrow, routed
from _procs import grows
from lab import PYTHON, Truth

GROUP, NEEDS = "healthy", _net.NEEDS + _sockets.NEEDS


def make(lab):
    router, server = routed(lab)
    narrow(router, "400kbit")
    lab.run("truncate", "--size=32M", "toolchain")
    server.start(PYTHON, "-m", "http.server", "--bind", FAR, 8080)
    server.listens(8080)
    copy = lab.write("copy", "")
    script = lab.start("sh", lab.write("fetch.sh", f"curl -q -sf --noproxy '*' -o copy http://{FAR}:8080/toolchain\necho done\n"))
    grows(lab, lambda: copy.stat().st_size)
    return Truth(script.pid, "healthy")
