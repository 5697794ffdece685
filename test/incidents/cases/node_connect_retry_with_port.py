"""A Node service opens its health port, and then tries for ever to connect to a database that is not there."""
from _common import stays, word
from lab import Truth

GROUP, NEEDS = "runtime", []
SOURCE = """const net = require("node:net");
net.createServer().listen(8080, "127.0.0.1", () => console.log("listening"));
(function connect() { net.connect(5432, "127.0.0.1").on("error", () => setTimeout(connect, 200)); })();
"""


def make(lab):
    service = lab.start("node", lab.write("service.js", SOURCE))
    lab.logged("listening")
    stays(service, seconds=0.5)
    return Truth(service.pid, "stuck", says=[word(5432)])
