"""git fetch goes through a shared ssh connection whose network has gone away."""
import re

import _git
import _net
import _ssh
from _net import FAR, SAYS_FAR, SAYS_LOST, drop, routed, tcp
from _procs import clean, named, word
from lab import Truth

GROUP, NEEDS = "waits", _git.NEEDS + _net.NEEDS + _ssh.NEEDS


def make(lab):
    origin = _git.repository(lab, "origin")
    router, server = routed(lab)
    _ssh.sshd(lab, FAR, server.enter, _ssh.SHARED)
    settings = clean(lab, GIT_SSH_COMMAND=" ".join(_ssh.SSH), GIT_SSH_VARIANT="ssh")
    lab.run("git", "init", env=settings)
    fetch = "git", "fetch", f"box:{origin}"
    assert lab.start(*fetch, env=settings).wait() == 0
    master = int(re.search(r"pid=(\d+)", lab.run("ss", "-Htnp", "dport = :2222"))[1])
    drop(router)
    server.vanish()
    second = lab.start(*fetch, env=settings)
    lab.until(lambda: named("ssh", second.pid) and re.search(r"backoff:[3-9]", tcp(lab, 2222)))
    return Truth(second.pid, "stuck", says=[word(master), SAYS_FAR, SAYS_LOST])
