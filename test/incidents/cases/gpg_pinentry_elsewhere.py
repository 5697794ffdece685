"""A signed commit waits for gpg-agent, whose pinentry asks for the passphrase on another, forgotten terminal."""
import _git
import _terminal
from _procs import clean, named, private, word
from lab import Truth

GROUP, NEEDS = "waits", _git.NEEDS + _terminal.NEEDS + ["gpg", "gpg-agent", "pinentry-curses"]


def make(lab):
    private(lab, "/run")
    work = _git.repository(lab, "work")
    lab.write(".gnupg/gpg-agent.conf", "pinentry-program /usr/bin/pinentry-curses\ndefault-cache-ttl 0\ns2k-count 65536\ndisable-scdaemon\n").parent.chmod(0o700)
    lab.run("gpg", "--batch", "--passphrase", "an example", "--quick-generate-key", "Example <dev@example.test>", "ed25519", env=clean(lab))
    _, (terminal, _) = _terminal.on_terminal(lab, "sh -c 'stty rows 24 cols 80; echo forgotten; exec sleep 600'", "forgotten")
    commit = lab.start("git", "commit", "-S", "--allow-empty", "-m", "Release", cwd=work,
                       env=clean(lab, TERM="xterm", GPG_TTY=(lab.dir / "terminal").read_text().strip()))
    lab.logged("Passphrase")
    pinentry, = named("pinentry-curses")
    return Truth(commit.pid, "stuck", innocent=named("gpg-agent"), says=[word(pinentry), terminal])
