"""A login script crawls, because every look-up of a user first waits for an nscd that no longer answers."""
import os
import signal

from _procs import named, private, state
from lab import Truth, waits_in

GROUP, NEEDS = "waits", ["nscd"]
SETTINGS = "".join(f"enable-cache {table} yes\npersistent {table} no\nshared {table} no\n" for table in ("passwd", "group"))


def make(lab):
    private(lab, "/run")
    os.mkdir("/run/nscd")
    cache = lab.start("/usr/sbin/nscd", "--debug", "--config-file", lab.write("nscd.conf", SETTINGS))
    lab.until(lambda: lab.run("id", "nobody") and "GETPWBYNAME" in (lab.dir / "log").read_text())
    cache.send_signal(signal.SIGSTOP)
    lab.until(lambda: state(cache.pid) == "T")
    script = lab.start("sh", lab.write("profile.sh", "for user in nobody daemon bin sys; do id $user; done\n"))
    lab.until(lambda: any(waits_in(pid, "poll") for pid in named("id")))
    return Truth(script.pid, "stuck", culprits=[cache.pid], says=["nscd/socket"])
