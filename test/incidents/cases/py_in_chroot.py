"""Two Python threads deadlock in a chroot, where the interpreter has a path that does not exist outside."""
import re
import shutil

from _threads import PYTHON_SAYS, PYTHON_SOURCE, on_futex
from lab import PYTHON, Truth

GROUP, NEEDS = "runtime", []
MODULES = "import sys, threading; print(*(getattr(module, '__file__', '') for module in sys.modules.values()))"


def make(lab):
    for path in re.findall(r"/\S+", lab.run("ldd", PYTHON) + lab.run(PYTHON, "-ISc", MODULES)):
        shutil.copy(path, lab.write("jail" + path, ""))
    shutil.copy(PYTHON, lab.write("jail/opt/shop/shop.py", PYTHON_SOURCE).parent)
    shop = lab.start("chroot", "jail", "/opt/shop/python3", "-IS", "/opt/shop/shop.py")
    lab.logged("met")
    lab.until(lambda: on_futex(shop.pid) == 2)
    return Truth(shop.pid, "deadlock", culprits=[shop.pid], says=PYTHON_SAYS)
