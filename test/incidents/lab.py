"""Makes one incident with real programs, in private mount and network namespaces, and ends all of it afterwards."""
import contextlib
import ctypes
import dataclasses
import fcntl
import glob
import hashlib
import importlib.util
import json
import os
import pathlib
import shutil
import signal
import subprocess as sp
import sys
import tempfile
import time
import traceback

PYTHON = "/usr/bin/python3"  # Debian's: stripped, as on a server
BUILDS = pathlib.Path(tempfile.gettempdir()) / "incident-builds"
TOOLS = pathlib.Path(tempfile.gettempdir()) / "incident-tools"  # what `run --install` takes from conda-forge and npm
CASES = pathlib.Path(__file__).resolve().parent / "cases"
LIFETIME_S = 300
CLONE_NEWNS, CLONE_NEWNET, PR_SET_CHILD_SUBREAPER, MNT_DETACH = 0x20000, 0x40000000, 36, 2
COMPILERS = {
    "c": "gcc -O2 -pthread -o {out} {src} {flags}",
    "go": "CGO_ENABLED=0 go build {flags} -o {out} {src}",
    "rs": "rustc -O {flags} -o {out} {src}",
    "java": "javac {flags} -d {out} {src}",
}


@dataclasses.dataclass
class Truth:
    """What an engineer who knows the cause would expect from `procwitness collect TARGET`."""
    target: int
    # "deadlock", "stuck", "busy" (burns CPU and gets nowhere), "slow" (gets on, and mostly waits), "healthy",
    # "explained" (stuck, but it looks healthy: any kind will do), "quiet" (healthy, but it looks stuck: no blame),
    # or "opaque" (healthy, with tasks that cannot be read: no blame, and "cannot tell" will do)
    verdict: str
    culprits: list[int] = dataclasses.field(default_factory=list)  # each is in diagnosis.culprits
    innocent: list[int] = dataclasses.field(default_factory=list)  # none is
    says: list[str] = dataclasses.field(default_factory=list)  # patterns of facts, never of wording, on the first screen
    never: list[str] = dataclasses.field(default_factory=list)  # patterns of false leads, which the first line must not give
    may_cycle: bool = False  # a real deadlock whose locks record no owner: it may be claimed, and need not be
    command: str = "collect"
    flags: list[str] = dataclasses.field(default_factory=list)  # for the command, such as --ptrace


class Lab:
    def __init__(self):
        self.dir = pathlib.Path(tempfile.mkdtemp(prefix="incident-"))
        self.dir.chmod(0o777)
        self.undo = []  # called in reverse order, before the processes are ended
        self._started = []

    def start(self, *argv, **options):
        """Starts a program. Its output goes to a file unless `stdout` says otherwise."""
        log = open(self.dir / "log", "ab")
        options = {"stdin": sp.DEVNULL, "stdout": log, "stderr": log, "cwd": self.dir, "start_new_session": True, **options}
        self._started.append(sp.Popen(list(map(str, argv)), **options))
        return self._started[-1]

    def run(self, *argv, **options):
        """Runs a program to its end, and returns its output."""
        return sp.run(list(map(str, argv)), **{"cwd": self.dir, "stdin": sp.DEVNULL, **options},
                      check=True, capture_output=True, text=True, timeout=60).stdout

    def write(self, name, text):
        (self.dir / name).parent.mkdir(parents=True, exist_ok=True)
        (self.dir / name).write_text(text)
        return self.dir / name

    def python(self, name, source, *args, **options):
        return self.start(PYTHON, self.write(name, source), *args, **options)

    @contextlib.contextmanager
    def building(self, folder):
        """Keeps cases that run side by side from making, or using, a folder of BUILDS while another makes it."""
        BUILDS.mkdir(exist_ok=True)
        with open(f"{folder}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def build(self, name, source, flags=""):
        """Compiles NAME.c, .go, .rs or .java once. Returns the program, or Java's class folder."""
        folder = BUILDS / hashlib.sha256((name + source + flags).encode()).hexdigest()[:16]
        stem, language = name.rsplit(".", 1)
        with self.building(folder):
            if not (folder / stem).exists():
                folder.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(source)
                sp.run(COMPILERS[language].format(out=stem, src=name, flags=flags), shell=True, cwd=folder, check=True)
        return folder / stem

    def until(self, holds, seconds=20):
        """Waits for `holds()` to be true, and returns its value. This is how a case proves that its hang is real."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with contextlib.suppress(OSError, sp.CalledProcessError):
                if value := holds():
                    return value
            time.sleep(0.05)
        raise TimeoutError("the incident did not come about")

    def logged(self, text):
        """Waits for some started program to print `text`."""
        self.until(lambda: text in (self.dir / "log").read_text(errors="replace"))

    def reap_orphans(self):
        """As a host's init would."""
        for pid in set(children(os.getpid())) - {process.pid for process in self._started}:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)

    def close(self):
        for step in reversed(self.undo):
            with contextlib.suppress(Exception):
                step()
        deadline = time.monotonic() + 10
        while (pids := descendants(os.getpid())) and time.monotonic() < deadline:
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.02)
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
        for point in reversed(mounts_under(self.dir)):
            ctypes.CDLL(None).umount2(point.encode(), MNT_DETACH)
        if not mounts_under(self.dir):
            shutil.rmtree(self.dir, ignore_errors=True)


def find_tools():
    os.environ["PATH"] += f":{TOOLS}/conda/lib/dotnet:{TOOLS}/conda/bin"
    os.environ["NODE_PATH"] = f"{TOOLS}/node_modules"


def mounts_under(folder):
    return [point for line in open("/proc/self/mountinfo") if (point := line.split()[4]).startswith(f"{folder}/")]


def children(pid):
    found = []
    for path in glob.glob(f"/proc/{pid}/task/*/children"):
        with contextlib.suppress(OSError):
            found += map(int, open(path).read().split())
    return found


def descendants(pid):
    return [p for child in children(pid) for p in (child, *descendants(child))]


def waits_in(pid, frame):
    """Whether some thread of the process has `frame` in its kernel stack."""
    return any(frame in open(path).read() for path in glob.glob(f"/proc/{pid}/task/*/stack"))


def load(path):
    """A case is a file with a docstring, GROUP, NEEDS (Debian packages) and make(lab), which returns a Truth.

    It may have CONDA and NPM (more packages), and ALONE = True if it shows in what the whole host shares.
    """
    spec = importlib.util.spec_from_file_location(pathlib.Path(path).stem, path)
    case = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(case)
    return case


@contextlib.contextmanager
def incident(path):
    """Yields the case's Truth while its programs are stuck. They end with the block, or if this process dies."""
    stage = sp.Popen([sys.executable, "-B", __file__, path], stdin=sp.PIPE, stdout=sp.PIPE, start_new_session=True)
    try:
        line = stage.stdout.readline()
        if not line:
            raise RuntimeError("the incident could not be made")
        yield Truth(**json.loads(line))
    finally:
        stage.stdin.close()
        stage.wait()


def hold(path):
    libc = ctypes.CDLL(None)
    if libc.unshare(CLONE_NEWNS | CLONE_NEWNET) or libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        sys.exit("the incidents need root")
    sp.run("mount --make-rprivate / && ip link set lo up", shell=True, check=True)
    # A JVM names its counters after its PID, which a case in another PID namespace may have too.
    sp.run("mkdir -p /tmp/hsperfdata_root && mount -nt tmpfs -o mode=755 tmpfs /tmp/hsperfdata_root", shell=True, check=True)
    for ending in signal.SIGTERM, signal.SIGALRM:
        signal.signal(ending, lambda *_: sys.exit(1))
    signal.alarm(LIFETIME_S)
    lab = Lab()
    try:
        truth = load(path).make(lab)
        signal.signal(signal.SIGCHLD, lambda *_: lab.reap_orphans())
        lab.reap_orphans()
        print(json.dumps(dataclasses.asdict(truth)), flush=True)
        sys.stdin.read()
    except Exception:  # noqa: BLE001 - printed now, as the clean-up can take a while
        traceback.print_exc()
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        lab.close()


if __name__ == "__main__":
    sys.path[:0] = os.path.dirname(os.path.abspath(sys.argv[1])), str(CASES)
    find_tools()
    hold(sys.argv[1])
