"""Two Python threads deadlock in a service whose interpreter and script a later deployment has deleted."""
import shutil

from _threads import PYTHON_SAYS, PYTHON_SOURCE, on_futex
from lab import PYTHON, Truth

GROUP, NEEDS = "runtime", []


def make(lab):
    script = lab.write("release/shop.py", PYTHON_SOURCE)
    shop = lab.start(shutil.copy(PYTHON, script.parent), script)
    lab.logged("met")
    lab.until(lambda: on_futex(shop.pid) == 2)
    shutil.rmtree(script.parent)
    return Truth(shop.pid, "deadlock", culprits=[shop.pid], says=PYTHON_SAYS)
