"""Runs a Java program, and asks the JVM what its threads do."""
import re
import signal

NEEDS = ["default-jdk-headless"]


def java(lab, name, source):
    jvm = lab.start("java", "-cp", lab.build(name + ".java", source), name)
    lab.undo.append(lambda: (jvm.terminate(), jvm.wait(5)))  # so that it removes its hsperfdata file
    return jvm


def dump_shows(lab, jvm, *patterns):
    """Waits for a thread dump that matches every pattern. Unlike jstack, SIGQUIT leaves no new thread in the JVM."""
    def dump():
        start = (lab.dir / "log").stat().st_size
        jvm.send_signal(signal.SIGQUIT)
        return lab.until(lambda: "\nHeap\n" in (text := (lab.dir / "log").read_bytes()[start:].decode()) and text)
    lab.until(lambda: (text := dump()) and all(re.search(pattern, text) for pattern in patterns))
