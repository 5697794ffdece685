"""A PHP page holds a file lock while it calls a service, which needs that lock to answer."""
from _common import unanswered, upstream, word
from _php import NEEDS, site
from lab import Truth, children, waits_in

GROUP = "waits"
PAGE = """<?php
flock($lock = fopen(__DIR__ . "/stock.lock", "r"), LOCK_EX);
fwrite($service = fsockopen("127.0.0.1", 9000), "reserve\\n");
echo fgets($service);
"""
SERVICE = """import fcntl, socket
door = socket.create_server(("127.0.0.1", 9000))
print("upstream is up", flush=True)
client = door.accept()[0]
client.recv(99)
fcntl.flock(open("stock.lock"), fcntl.LOCK_EX)
"""


def make(lab):
    lab.write("stock.lock", "")
    service = upstream(lab, SERVICE)
    fpm, front = site(lab, 1, page=PAGE)
    [client] = unanswered(lab, 8080, "/page.php", 1)
    lab.until(lambda: waits_in(service.pid, "flock"))
    [worker] = children(fpm.pid)
    # The page's own code took the lock. Its client, nginx, has no say in that.
    return Truth(client, "stuck", culprits=[worker], may_cycle=True, innocent=[client, fpm.pid, front.pid, *children(front.pid)], says=[word(worker)])
