"""Two builds take a file lock and the only jobserver token in opposite orders, under a shell that merely inherited the pipe."""
import os

from lab import PYTHON, Truth, children, waits_in

GROUP, NEEDS = "waits", []
BUILD = """import fcntl, os, sys, time
tokens, cache = int(os.environ["JOBSERVER"].split(",")[0]), open("cache.lock", "w")
take = {"app": [lambda: fcntl.flock(cache, fcntl.LOCK_EX), lambda: os.read(tokens, 1)]}
take["docs"] = take["app"][::-1]
first, second = take[sys.argv[1]]
first()
os.mkdir(sys.argv[1])
while not all(map(os.path.exists, take)):
    time.sleep(0.02)
second()
"""


def make(lab):
    pipe = os.pipe()
    os.write(pipe[1], b"+")
    lab.write("build.py", BUILD)
    script = lab.write("ci.sh", f"{PYTHON} build.py app &\n{PYTHON} build.py docs &\nwait\n")
    shell = lab.start("bash", script, pass_fds=pipe, env={**os.environ, "JOBSERVER": f"{pipe[0]},{pipe[1]}"})
    for end in pipe:
        os.close(end)
    app, = lab.until(lambda: [pid for pid in children(shell.pid) if waits_in(pid, "pipe_read")])
    docs, = lab.until(lambda: [pid for pid in children(shell.pid) if waits_in(pid, "flock")])
    return Truth(docs, "deadlock", culprits=[app], innocent=[shell.pid], says=[r"cache\.lock"])
