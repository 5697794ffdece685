"""A program reads on and on from a FUSE server that takes 50 ms over each answer."""
import _fuse
from lab import Truth

GROUP, NEEDS = "healthy", []
ALONE = True  # the requests that wait for a FUSE server are listed for the whole host
SOURCE = """import itertools, os
video = os.open("share/video.raw", os.O_RDONLY)
for frame in itertools.count():
    os.pread(video, 4096, frame % 16 * 4096)
    print("frame", frame, flush=True)
"""


def make(lab):
    _fuse.Mount(lab, "share", {"video.raw": "x" * 65536}, direct=True, delay=0.05)
    player = lab.python("player.py", SOURCE)
    lab.logged("frame 3")
    return Truth(player.pid, "healthy")
