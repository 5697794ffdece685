"""What the zoo's cases share. Each has ports of its own and services start once, so that all fit on one host."""
import ctypes
import fcntl
import functools
import glob
import os
import pathlib
import socket
import stat
import subprocess as sp
import termios
import time

from lab import BUILDS, PYTHON, Truth, children, descendants, waits_in  # noqa: F401 - the cases use zoo.PYTHON

SETTLE_S = 2.5  # so that quiet connections have been quiet for a while
PATIENCE_S = int(os.environ.get("ZOO_PATIENCE_S", "100"))
CURL = ["curl", "-q", "--silent", "--fail", "--noproxy", "*"]
CLONE_NEWUTS, CLONE_NEWIPC = 0x04000000, 0x08000000
started, outer_environment = {}, dict(os.environ)


def once(service):
    @functools.wraps(service)
    def start(lab):
        if service.__name__ not in started:
            started[service.__name__] = service(lab)
        return started[service.__name__]
    return start


@once
def host(lab):
    """Gives the lab's mount namespace its own /etc, /var, /run and /dev, so that the programs change nothing outside."""
    assert not ctypes.CDLL(None).unshare(CLONE_NEWUTS | CLONE_NEWIPC)
    socket.sethostname("zoo")
    for name in "etc", "var":
        upper, work = folder(lab, f".{name}", 0o755), folder(lab, f".{name}-work")
        lab.run("mount", "-nt", "overlay", "overlay", "-o", f"lowerdir=/{name},upperdir={upper},workdir={work}", f"/{name}")
    for point in "/run", "/tmp/hsperfdata_root", "/dev":
        os.makedirs(point, exist_ok=True)
        assert not ctypes.CDLL(None).mount(b"tmpfs", point.encode(), b"tmpfs", 0, b"mode=755")
    for name, major, minor in ("null", 1, 3), ("zero", 1, 5), ("random", 1, 8), ("urandom", 1, 9), ("tty", 5, 0), ("ptmx", 5, 2):
        os.mknod(f"/dev/{name}", stat.S_IFCHR, os.makedev(major, minor))
        os.chmod(f"/dev/{name}", 0o666)
    lab.run("sh", "-ec", """mkdir -m 1777 /dev/shm /dev/pts /run/lock; mount -nt devpts -o gid=5,mode=620 devpts /dev/pts
        ln -s /proc/self/fd /dev/fd; ln -s fd/0 /dev/stdin; ln -s fd/1 /dev/stdout; ln -s fd/2 /dev/stderr
        rm -f /etc/hosts /etc/resolv.conf /etc/machine-id; echo 127.0.0.1 localhost zoo zoo.test >/etc/hosts
        echo nameserver 127.0.0.1 >/etc/resolv.conf; echo 0123456789abcdef0123456789abcdef >/etc/machine-id""")
    path = os.environ["PATH"] + ":/usr/sbin:/sbin"
    os.environ.clear()
    os.environ.update(PATH=path, LANG="C.UTF-8", TERM="xterm", SHELL="/bin/sh", HOME=str(lab.dir), TMPDIR=str(lab.dir),
                      DOTNET_CLI_TELEMETRY_OPTOUT="1")
    BUILDS.mkdir(exist_ok=True)
    lab.run("useradd", "-p", "*", "-s", "/bin/bash", "-md", lab.dir / "home", "app")


def case(start, verdict="healthy"):
    """Turns a function that returns a PID or a process into make(lab)."""
    def make(lab):
        host(lab)
        target = start(lab)
        time.sleep(SETTLE_S)
        pid = getattr(target, "pid", target)
        assert open(f"/proc/{pid}/stat").read().rpartition(") ")[2][0] != "Z", "the program has ended"
        return Truth(pid, verdict, never=[r"_threading\.py"])  # where gevent's idle helper thread rests
    return make


def quiet(start):
    """A case that is healthy, and waits as a stuck one might."""
    return case(start, "quiet")


def opaque(start):
    """A case that is healthy, and whose tasks cannot be read."""
    return case(start, "opaque")


def env(**more):
    return {**os.environ, **{name: str(value) for name, value in more.items()}}


def build(project, *argv):
    """Runs a build tool, offline. Rust's needs to know where its toolchain is."""
    toolchain = outer_environment.get("RUSTUP_HOME") or outer_environment["HOME"] + "/.rustup"
    sp.run(argv, cwd=project, env=env(RUSTUP_HOME=toolchain), stdout=2, check=True)


def folder(lab, name, mode=0o777):
    (lab.dir / name).mkdir(parents=True, exist_ok=True)
    (lab.dir / name).chmod(mode)
    return lab.dir / name


def until(lab, holds):
    """lab.until, with patience for a slow start, and the log if it fails."""
    def slowly():
        time.sleep(0.2)
        return holds()
    try:
        return lab.until(slowly, PATIENCE_S)
    except TimeoutError:
        raise TimeoutError((lab.dir / "log").read_text(errors="replace")[-1500:]) from None


def says(lab, text, *argv, **options):
    until(lab, lambda: text in lab.run(*argv, **options))


def shows(lab, text, name="log"):
    until(lab, lambda: text in (lab.dir / name).read_text(errors="replace"))


def get(lab, port, path="/", text="", *more):
    says(lab, text, *CURL, "--max-time", 10, *more, f"http://127.0.0.1:{port}{path}")


def talk(lab, port, request, reply):
    """Returns a connection that has had an answer. It stays open, as a pool's would."""
    def attempt():
        peer, got = socket.create_connection(("127.0.0.1", port), 10), b""
        peer.sendall(request)
        while reply not in got and (more := peer.recv(65536)):
            got += more
        return reply in got and peer
    peer = until(lab, attempt)
    lab.undo.append(peer.close)
    return peer


def named(lab, root, name):
    """The first descendant of the process with this name."""
    return until(lab, lambda: [p for p in descendants(root.pid) if open(f"/proc/{p}/comm").read().strip() == name])[0]


def load(lab, port, path="/"):
    """Asks five times a second on one connection, for half an hour at most."""
    client = lab.python(f"load{port}.py", f"""import http.client, time
site = http.client.HTTPConnection("127.0.0.1", {port})
for count in range(9000):
    try:
        site.request("GET", "{path}")
        assert site.getresponse().read()
    except (OSError, http.client.HTTPException):
        site.close()
    if count == 3: print("load on {port}", flush=True)
    time.sleep(0.2)
""")
    shows(lab, f"load on {port}")
    return client


def terminal(lab, text, *argv):
    """Starts a program on a terminal whose output is always read."""
    master, slave = os.openpty()
    termios.tcsetwinsize(slave, (24, 80))
    program = lab.start(*argv, stdin=slave, stdout=slave, stderr=slave, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
    os.close(slave)
    lab.start("cat", stdin=master)
    os.close(master)
    shows(lab, text)
    return program


def nginx(lab, port, location):
    return lab.start("nginx", "-e", "stderr", "-p", lab.dir, "-c", lab.write("nginx.conf", f"""daemon off; pid nginx.pid; events {{}}
user app; http {{ access_log off; server {{ listen 127.0.0.1:{port}; location / {{ {location} }} }} }}"""))


def apache(lab, model, port, more=""):
    lab.write("index.html", "welcome")
    modules = "".join(f"LoadModule {m}_module /usr/lib/apache2/modules/mod_{m}.so\n" for m in (f"mpm_{model}", "authz_core"))
    server = lab.start("apache2", "-DFOREGROUND", "-d", lab.dir, "-f", lab.write("httpd.conf", modules + more + f"""Listen 127.0.0.1:{port}
ServerName zoo\nUser app\nGroup app\nPidFile httpd.pid\nDefaultRuntimeDir .\nErrorLog log\nDocumentRoot {lab.dir}\nKeepAliveTimeout 900\n"""))
    talk(lab, port, b"GET /index.html HTTP/1.1\r\nHost: zoo\r\n\r\n", b"welcome")
    return server


def mariadb_at(lab, port):
    common = ["--no-defaults", f"--datadir={lab.dir}/db{port}", "--user=mysql", "--innodb-log-file-size=8M", "--skip-name-resolve"]
    lab.run("mariadb-install-db", *common, "--auth-root-authentication-method=normal", "--skip-test-db", "--debug-no-sync")
    server = lab.start("mariadbd", *common, "--bind-address=127.0.0.1", f"--port={port}", f"--socket={lab.dir}/{port}.sock",
                       "--log-bin=bin", f"--server-id={port}")
    server.sql = ["mariadb", "--no-defaults", "-uroot", "-h127.0.0.1", f"-P{port}", "-e"]
    says(lab, "42", *server.sql, "select 6 * 7")
    return server


@once
def mariadb(lab):
    return mariadb_at(lab, 3306)


@once
def postgres(lab):
    tools, owner = max(glob.glob("/usr/lib/postgresql/*/bin")), {"user": "postgres", "group": "postgres", "extra_groups": []}
    lab.run(f"{tools}/initdb", "--no-sync", "--auth=trust", "--locale=C", "--wal-segsize=1", lab.dir / "pg", **owner)
    server = lab.start(f"{tools}/postgres", "-D", lab.dir / "pg", "-k", lab.dir, **owner)
    server.tools, server.owner, server.psql = tools, owner, [f"{tools}/psql", "-XAt", "-h", "127.0.0.1", "-U", "postgres"]
    says(lab, "42", *server.psql, "-c", "select 6 * 7")
    return server


@once
def redis(lab):
    server = lab.start("redis-server", "--bind", "127.0.0.1", "--save", "", "--repl-diskless-sync-delay", 0)
    says(lab, "PONG", "redis-cli", "ping")
    return server


@once
def rsyslog(lab):
    settings = f'module(load="imuxsock" SysSock.UsePIDFromSystem="off")\n*.* {lab.dir}/syslog\n'
    server = lab.start("rsyslogd", "-n", "-iNONE", "-f", lab.write("rsyslog.conf", settings))
    until(lab, lambda: lab.run("logger", "hello") or "hello" in (lab.dir / "syslog").read_text())
    return server


@once
def journald(lab):
    pathlib.Path("/etc/systemd/journald.conf").write_text("[Journal]\nStorage=volatile\nReadKMsg=no\nAudit=\nForwardToWall=no\n")
    server = lab.start("setpriv", "--bounding-set=-audit_control,-audit_read", "/lib/systemd/systemd-journald")
    until(lab, lambda: lab.run("systemd-cat", "echo", "hello") or "hello" in lab.run("journalctl", "-D", "/run/log/journal"))
    return server


@once
def dbus(lab):
    os.makedirs("/run/dbus", exist_ok=True)
    server = lab.start("dbus-daemon", "--system", "--nofork", "--nopidfile")
    says(lab, "string", "dbus-send", "--system", "--print-reply", "--dest=org.freedesktop.DBus", "/", "org.freedesktop.DBus.GetId")
    return server


@once
def cron(lab):
    for jobs in "/etc/cron.d", "/var/spool/cron/crontabs":
        lab.run("mount", "-nt", "tmpfs", "-o", "mode=755", "tmpfs", jobs)
    script = lab.write("nightly.sh", f"echo nightly began >{lab.dir}/job\nsleep 1800  # spreads the fleet's load\necho done\n")
    pathlib.Path("/etc/crontab").write_text(f'MAILTO=""\n@reboot app bash {script}\n* * * * * app true\n')
    server = lab.start("cron", "-f")
    shows(lab, "nightly began", "job")
    return server


@once
def sshd(lab):
    os.makedirs("/run/sshd", exist_ok=True)
    for key in "host", "user":
        lab.run("ssh-keygen", "-qt", "ed25519", "-N", "", "-C", "", "-f", key)
    server = lab.start("/usr/sbin/sshd", "-D", "-f", lab.write("sshd_config", f"""ListenAddress 127.0.0.1:2222\nHostKey {lab.dir}/host
AuthorizedKeysFile {lab.dir}/user.pub\nStrictModes no\nPidFile none\nAllowUsers app\n"""))
    server.ssh = ["ssh", "-F", "none", "-p2222", "-i", lab.dir / "user", "-oIdentitiesOnly=yes", "-oBatchMode=yes",
                  "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "app@127.0.0.1"]
    says(lab, "app", *server.ssh, "id")
    return server


@once
def mosquitto(lab):
    server = lab.start("mosquitto", "-c", lab.write("mosquitto.conf", "listener 1883 127.0.0.1\nallow_anonymous true\n"))
    shows(lab, "running")
    server.subscriber = lab.start("mosquitto_sub", "-h", "127.0.0.1", "-t", "door")
    until(lab, lambda: lab.run("mosquitto_pub", "-h", "127.0.0.1", "-t", "door", "-m", "ajar") or "ajar" in (lab.dir / "log").read_text())
    return server


@once
def rabbitmq(lab):
    server = lab.start("/usr/lib/rabbitmq/bin/rabbitmq-server", env=env(
        HOME=lab.dir, ERL_EPMD_ADDRESS="127.0.0.1", RABBITMQ_NODENAME="rabbit@localhost", RABBITMQ_NODE_IP_ADDRESS="127.0.0.1",
        RABBITMQ_MNESIA_BASE=lab.dir, RABBITMQ_LOG_BASE=lab.dir, RABBITMQ_ENABLED_PLUGINS_FILE=lab.write("plugins", "[].")))
    talk(lab, 5672, b"AMQP\0\0\x09\x01", b"RabbitMQ").close()
    consumer = lab.python("consumer.py", """import pika
channel = pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1")).channel()
channel.queue_declare("orders")
channel.basic_publish("", "orders", b"first")
channel.basic_consume("orders", lambda *got: print("consumed", got[3], flush=True), auto_ack=True)
channel.start_consuming()
""")
    shows(lab, "consumed")
    return named(lab, server, "beam.smp"), consumer


@once
def etcd(lab):
    server = lab.start("etcd", "--data-dir", lab.dir / "etcd")  # on localhost by default
    says(lab, "OK", "etcdctl", "put", "flag", "off")
    server.watcher = lab.start("etcdctl", "watch", "flag")
    until(lab, lambda: lab.run("etcdctl", "put", "flag", "raised") and "PUT\nflag\nraised" in (lab.dir / "log").read_text())
    return server


@once
def node_exporter(lab):
    server = lab.start("prometheus-node-exporter", "--web.listen-address=127.0.0.1:9100", "--collector.disable-defaults",
                       "--collector.cpu", "--collector.meminfo", "--collector.loadavg")
    get(lab, 9100, "/metrics", "node_load1")
    return server


@once
def gevent(lab):
    """Answers on port 8010. /poll is a long poll, which is answered after /news or half an hour."""
    server = lab.python("chat.py", """from gevent import event, pywsgi
news = event.Event()
def app(environ, start_response):
    if environ["PATH_INFO"] == "/news": news.set(); news.clear()
    if environ["PATH_INFO"] == "/poll": news.wait(1800)
    start_response("200 OK", [])
    return [b"welcome"]
pywsgi.WSGIServer(("127.0.0.1", 8010), app, log=None).serve_forever()
""")
    get(lab, 8010, "/", "welcome")
    return server


@once
def long_poll(lab):
    """A client in a long poll, through nginx. Returns the client and nginx's worker."""
    gevent(lab)
    proxy = nginx(lab, 8011, "proxy_pass http://127.0.0.1:8010; proxy_read_timeout 1900;")
    get(lab, 8011, "/", "welcome")
    client = lab.python("poller.py", """import urllib.request
for _ in range(2): print("got", urllib.request.urlopen("http://127.0.0.1:8011/poll", timeout=1900).read(), flush=True)
""")
    until(lab, lambda: "got" in (lab.dir / "log").read_text() or lab.run(*CURL, "http://127.0.0.1:8010/news") and time.sleep(1))
    return client, children(proxy.pid)[0]


@once
def squid(lab):
    gevent(lab)
    settings = "http_port 127.0.0.1:3128\nhttp_access allow localhost\npinger_enable off\ncache_mem 8 MB\nmax_filedescriptors 1024\n"
    server = lab.start("squid", "-N", "-f", lab.write("squid.conf", settings))
    talk(lab, 3128, b"GET http://127.0.0.1:8010/ HTTP/1.1\r\nHost: 127.0.0.1:8010\r\n\r\n", b"welcome")
    return server


@once
def ssh_login(lab):
    return terminal(lab, "app@zoo", *sshd(lab).ssh)


def uwsgi(lab, port, *options):
    """Returns the worker one of whose threads is next to accept."""
    app = lab.write("shop.py", 'def application(_, start):\n    start("200 OK", [])\n    return [b"welcome"]\n')
    master = lab.start("uwsgi", "--plugin", "python3", "--http-socket", f"127.0.0.1:{port}", "--wsgi-file", app,
                       "--master", "--processes", 2, "--threads", 2, *options)
    get(lab, port, "/", "welcome")
    return until(lab, lambda: [p for p in children(master.pid) if waits_in(p, "epoll")])[0]
