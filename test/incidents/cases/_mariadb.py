"""A MariaDB server of the case's own, with one table, and clients that stay connected."""
import os
import subprocess as sp

from lab import BUILDS

NEEDS = ["mariadb-server"]
SMALL = "--no-defaults", "--user=root", "--innodb-log-file-size=8M", "--innodb-buffer-pool-size=16M"
CLIENT = "mariadb", "--no-defaults", "-h", "127.0.0.1", "-N", "--unbuffered"


class MariaDB:
    def __init__(self, lab):
        self.lab, empty = lab, BUILDS / "mariadb"
        with lab.building(empty):
            if not empty.exists():
                lab.run("mariadb-install-db", *SMALL, f"--datadir={empty}.{os.getpid()}", "--skip-test-db", "--auth-root-authentication-method=normal")
                os.rename(f"{empty}.{os.getpid()}", empty)
        lab.run("cp", "-a", empty, "data")
        self.pid = lab.start("/usr/sbin/mariadbd", *SMALL, f"--datadir={lab.dir}/data", f"--socket={lab.dir}/db.sock",
                             "--bind-address=127.0.0.1", "--innodb-lock-wait-timeout=600").pid
        lab.until(lambda: self.ask("select 1"))
        self.ask("create database shop; create table shop.accounts (id int primary key, balance int);"
                 "insert into shop.accounts values (1, 100), (2, 100)")
        self.ask("set global innodb_max_purge_lag_wait = 0")  # a purge that is left over would spin behind a waiting ALTER

    def ask(self, query):
        return self.lab.run(*CLIENT, "-e", query).strip()

    def connect(self, statements):
        client = self.lab.start(*CLIENT, "shop", stdin=sp.PIPE, text=True)
        print(statements, file=client.stdin, flush=True)
        return client

    def settled(self, name, statements):
        """A client that has run its statements, and says no more."""
        client = self.connect(f"{statements} select '{name} is done';")
        self.lab.logged(f"{name} is done")
        return client
