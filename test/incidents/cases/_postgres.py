"""A PostgreSQL server of the case's own, with one table, and psql clients that stay connected."""
import glob
import os
import signal
import subprocess as sp

from lab import BUILDS

NEEDS = ["postgresql"]
OWNER = {"user": "postgres", "group": "postgres", "extra_groups": []}


class Postgres:
    def __init__(self, lab):
        self.lab, self.bin = lab, max(glob.glob("/usr/lib/postgresql/*/bin"))
        data, empty = lab.dir / "data", BUILDS / ("postgres-" + self.bin.split("/")[-2])
        with lab.building(empty):
            if empty.exists():
                lab.run("cp", "-a", empty, data)
            else:
                lab.run(f"{self.bin}/initdb", "--no-sync", "--auth=trust", "--locale=C", "--wal-segsize=1", data, **OWNER)
                lab.run("cp", "-a", data, draft := f"{empty}.{os.getpid()}")
                os.rename(draft, empty)
        server = lab.start(f"{self.bin}/postgres", "-D", data, "-k", lab.dir, "-c", "fsync=off", **OWNER)
        # On SIGQUIT it removes its shared memory. On SIGKILL it cannot.
        lab.undo.append(lambda: (server.send_signal(signal.SIGQUIT), server.wait(10)))
        self.pid = server.pid
        self.psql = [f"{self.bin}/psql", "-XAtq", "-h", "127.0.0.1", "-U", "postgres"]
        lab.until(lambda: self.ask("select 1"))
        self.ask("create table accounts (id int primary key, balance int); insert into accounts values (1, 100), (2, 100)")

    def ask(self, query):
        return self.lab.run(*self.psql, "-c", query).strip()

    def connect(self, name, statements=""):
        """Returns a psql process. Its `backend` is the PID of the server process that serves it."""
        client = self.lab.start(*self.psql, stdin=sp.PIPE, text=True, env={**os.environ, "PGAPPNAME": name})
        client.backend = int(self.lab.until(lambda: self.ask(f"select pid from pg_stat_activity where application_name = '{name}'")))
        self.send(client, statements)
        return client

    def send(self, client, statements):
        print(statements, file=client.stdin, flush=True)

    def until(self, client, condition):
        """Waits for the client's row of pg_stat_activity to meet an SQL condition."""
        self.lab.until(lambda: self.ask(f"select 1 from pg_stat_activity where pid = {client.backend} and {condition}"))
