"""Runs a command on a terminal at which no one types, as a CI runner or a forgotten tmux window does."""
import os
import subprocess as sp

from lab import children

NEEDS = ["bsdutils"]


def on_terminal(lab, command, prompt):
    """Waits for the prompt. Returns the command's PID, and patterns for its terminal and for who has the master side."""
    holder = lab.start("script", "-qfc", f"tty >terminal; exec {command}", "/dev/null",
                       stdin=sp.PIPE, env={"PATH": os.environ["PATH"], "SHELL": "/bin/sh"})
    lab.logged(prompt)
    return children(holder.pid)[0], [(lab.dir / "terminal").read_text().strip().removeprefix("/dev/") + r"\b", rf"\b{holder.pid}\b"]
