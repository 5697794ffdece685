"""A FUSE server spawns a hook in a folder of its own mount, so it waits for a child that waits for its answer."""
import os
import pathlib

import _fuse
from lab import Truth, children, waits_in

GROUP, NEEDS = "waits", []
ALONE = True  # the requests that wait for a FUSE server are listed for the whole host
SOURCE = """import os, subprocess, mirrorfs
vault = os.path.abspath("vault")
def scan_on_open(opcode):
    if opcode == "OPEN":
        subprocess.run(["ls"], cwd=vault + "/inbox")
    return True
mirrorfs.Server(vault, "store").serve(scan_on_open)
"""


def make(lab):
    vault = lab.dir / "vault"
    vault.mkdir()
    lab.write("store/inbox/letter.txt", "hello\n")
    lab.write("mirrorfs.py", pathlib.Path(_fuse.__file__).read_text())
    server = lab.python("scanfs.py", SOURCE)
    lab.undo.append(lambda: _fuse.abort(vault))  # the child has /dev/fuse too, so the server's death would not be enough
    lab.until(lambda: os.path.ismount(vault))
    reader = lab.python("reader.py", "print(open('vault/inbox/letter.txt').read())")
    hook, = lab.until(lambda: children(server.pid))
    lab.until(lambda: waits_in(hook, "request_wait_answer") and waits_in(server.pid, "kernel_clone"))
    return Truth(reader.pid, "deadlock", culprits=[server.pid, hook], says=[r"/vault\b"])
