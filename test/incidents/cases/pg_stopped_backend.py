"""psql waits for the answer to a query, because its backend was sent SIGSTOP."""
import os
import signal

from _postgres import NEEDS, Postgres
from _sockets import unread
from lab import Truth, waits_in

GROUP = "waits"


def make(lab):
    db = Postgres(lab)
    client = db.connect("client")
    db.until(client, "state = 'idle'")
    os.kill(client.backend, signal.SIGSTOP)
    lab.undo.append(lambda: os.kill(client.backend, signal.SIGCONT))
    lab.until(lambda: waits_in(client.backend, "do_signal_stop"))
    db.send(client, "select * from accounts;")
    lab.until(lambda: unread(lab, 5432))
    return Truth(client.pid, "stuck", culprits=[client.backend], innocent=[db.pid], says=[rf"\b{client.backend}\b"])
