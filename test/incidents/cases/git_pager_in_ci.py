"""A CI step that has a terminal runs git log, whose pager waits for a key."""
import _git
import _terminal
from _procs import named, word
from lab import Truth, waits_in

GROUP, NEEDS = "waits", _git.NEEDS + _terminal.NEEDS + ["less"]


def make(lab):
    _git.repository(lab, "work")
    lab.write("lint.sh", "export HOME=$PWD TERM=dumb GIT_PAGER=less\ngit -C work log\necho checked\n")
    script, terminal = _terminal.on_terminal(lab, "bash lint.sh", "RETURN")
    pager, = named("less")
    lab.until(lambda: waits_in(pager, "tty_read"))
    return Truth(script, "stuck", says=[word(pager), terminal[0]])
