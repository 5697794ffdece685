"""A process is stuck in stat of a path that looks local, but leads through a symbolic link into a stalled FUSE mount."""
import re

from _kernel import two_mounts
from lab import Truth, waits_in

GROUP, NEEDS = "kernel", []


def make(lab):
    share, healthy = two_mounts(lab, {"releases/42/app.conf": ""})
    (lab.dir / "current").symlink_to(share.path / "releases/42")
    share.stall("LOOKUP")
    watcher = lab.python("watch.py", "import os; os.stat('current/app.conf')")
    share.holds("LOOKUP")
    lab.until(lambda: waits_in(watcher.pid, "request_wait_answer"))
    return Truth(watcher.pid, "stuck", culprits=[share.pid], innocent=[healthy.pid], says=[r"app\.conf", re.escape(str(share.path))])
