"""An interactive bash has run a command, and is back at its prompt on a terminal."""
import fcntl
import os
import termios

from lab import Truth, waits_in

GROUP, NEEDS = "healthy", []


def make(lab):
    master, slave = os.openpty()  # the master stays open here, as it would in a terminal emulator
    shell = lab.start("bash", "--norc", "-i", stdin=slave, stdout=slave, stderr=slave, env={**os.environ, "HISTFILE": ""},
                      preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
    os.close(slave)
    os.write(master, b"echo ready >> log\n")
    lab.logged("ready")
    lab.until(lambda: waits_in(shell.pid, "select") or waits_in(shell.pid, "tty_read"))
    return Truth(shell.pid, "quiet")
