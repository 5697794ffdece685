# What the scripts of test/diagnosis share. A process gets its role from R in its environment.

# await FILE waits until the file exists.
await() { until [ -e "$1" ]; do sleep 0.01; done; }

# py CODE runs Python with the usual modules imported. mark(FILE, TEXT) is the other side of await.
py() {
	exec "$PYTHON" -S -c 'import fcntl, os, select, signal, socket, struct, sys, threading, time
def mark(name, text=""):
    with open(name + ".new", "w") as f: f.write(str(text))
    os.rename(name + ".new", name)
def until(name):
    while not os.path.exists(name): time.sleep(0.01)
    with open(name) as f: return f.read()
def name(comm):
    with open("/proc/thread-self/comm", "w") as f: f.write(comm)
def ofd(fd, kind, start, length): fcntl.fcntl(fd, fcntl.F_OFD_SETLKW, struct.pack("hhqqi4x", kind, 0, start, length, 0))
def listen(host="127.0.0.1"):
    s = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    mark("port", s.getsockname()[1])
    return s
def dial(host="127.0.0.1"): return socket.create_connection((host, int(until("port"))))
'"$1" "${@:2}"
}

# hold [FLAGS] FILE takes a lock with flock(1) and keeps it in one process. FILE.held says so.
hold() {
	exec 9>>"${!#}"
	flock "${@:1:$#-1}" 9
	: >"${!#}.held"
	exec sleep 600
}

# contained SCRIPT runs a script as init of its own PID, mount and network namespaces.
contained() { exec unshare --pid --fork --mount-proc --net bash -c "ip link set lo up; $1"; }

# across SERVER CLIENT runs two scripts in new network namespaces that a veth pair joins. The server
# has 192.0.2.1 and the client 192.0.2.2, which lead nowhere else.
across() {
	unshare --net bash -c ": >outer; await linked; ip addr add 192.0.2.1/24 dev far; ip link set far up; $1" &
	await outer
	exec unshare --net bash -c "ip link add near type veth peer name far netns $!; ip addr add 192.0.2.2/24 dev near; ip link set near up; : >linked; $2"
}

# ask [PORT_FILE] sends a request, and waits for its answer in one process.
ask() {
	exec 3<>"/dev/tcp/127.0.0.1/$(<"${1:-port}")"
	echo ask >&3
	exec head -c 3 <&3 3<&-
}

# on_terminal COMMAND runs a command as the session leader of a new terminal, on which nobody types.
on_terminal() {
	py 'import pty
if pty.fork()[0] == 0: os.execvp("bash", ["bash", "--norc", "-c", sys.argv[1]])
name("emulator"); signal.pause()' "$1"
}

export -f await py hold ask
