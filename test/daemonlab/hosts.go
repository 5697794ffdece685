package daemonlab

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/test/lab"
)

// Network is a private bridge with hosts on it, and the certificates by which they know each other.
type Network struct {
	t         testing.TB
	bridge    *Host
	hosts     int
	ca, agent *Identity
}

// Host has network, PID and UTS namespaces of its own. Its first process is a shell, and all of it ends when the
// test closes that shell's input, or dies.
type Host struct {
	Name, Address string
	// Daemon has the directories and the log. Its process is started by StartDaemon, and is DaemonPID on the host.
	Daemon    *Daemon
	DaemonPID int

	network *Network
	t       testing.TB
	pid     int // of unshare, which is in all the namespaces but that of the PIDs
	input   io.Writer
	output  *bufio.Scanner
}

// NewNetwork makes a network that nothing else can reach.
func NewNetwork(t testing.TB) *Network {
	lab.NeedRoot(t, "namespaces")
	for _, tool := range []string{"ip", "nsenter", "unshare"} {
		lab.NeedTool(t, tool)
	}
	n := &Network{t: t, ca: NewAuthority(t)}
	n.agent, n.bridge = n.ca.Client(t, "agent"), n.boot("bridge")
	n.bridge.Sh("ip link add br0 type bridge && ip link set br0 up")
	return n
}

func (n *Network) boot(name string) *Host {
	cmd := exec.Command("unshare", "--net", "--pid", "--uts", "--mount-proc", "--fork", "sh")
	input, err := cmd.StdinPipe()
	Must(n.t, err)
	output, err := cmd.StdoutPipe()
	Must(n.t, err)
	Must(n.t, cmd.Start())
	n.t.Cleanup(func() {
		_ = input.Close()
		_ = cmd.Wait()
	})
	h := &Host{Name: name, network: n, t: n.t, pid: cmd.Process.Pid, input: input, output: bufio.NewScanner(output)}
	h.Sh("hostname " + name + " && ip link set lo up")
	return h
}

// Add starts a host.
func (n *Network) Add(name string) *Host {
	h := n.boot(name)
	n.hosts++
	h.Address = fmt.Sprint("192.0.2.", n.hosts)
	port := fmt.Sprint("port", n.hosts)
	out, err := exec.Command("nsenter", fmt.Sprintf("--net=/proc/%d/ns/net", n.bridge.pid),
		"ip", "link", "add", port, "up", "master", "br0", "type", "veth", "peer", "eth0", "netns", strconv.Itoa(h.pid)).CombinedOutput()
	if err != nil {
		n.t.Fatalf("%v: %s", err, out)
	}
	h.Sh("ip address add " + h.Address + "/24 dev eth0 && ip link set eth0 up")
	return h
}

// Sh runs a command line on the host, and returns the last line that it printed.
func (h *Host) Sh(line string) (last string) {
	h.t.Helper()
	_, err := fmt.Fprintf(h.input, "{ %s\n} </dev/null 2>&1; echo \"exit $?\"\n", line)
	Must(h.t, err)
	for h.output.Scan() && !strings.HasPrefix(h.output.Text(), "exit ") {
		last = h.output.Text()
	}
	if h.output.Text() != "exit 0" {
		h.t.Fatalf("%s on %s: %s: %s", line, h.Name, h.output.Text(), last)
	}
	return last
}

// Spawn starts a command in the background, and returns its PID on the host.
func (h *Host) Spawn(command string) int {
	h.t.Helper()
	pid, err := strconv.Atoi(h.Sh(">/dev/null 2>&1 " + command + " & echo $!"))
	Must(h.t, err)
	return pid
}

// Await waits until a command line succeeds.
func (h *Host) Await(line string) {
	h.t.Helper()
	lab.Eventually(h.t, line+" on "+h.Name, func() bool { return h.Sh("if "+line+"; then echo yes; else echo no; fi") == "yes" })
}

// StartDaemon starts a daemon that the network's agent may ask.
func (h *Host) StartDaemon(config string) {
	h.t.Helper()
	table := TLSTable(h.network.ca.Server(h.t, net.ParseIP(h.Address)), h.network.ca)
	h.Daemon = New(h.t, config+strings.Replace(table, "127.0.0.1:0", ":9715", 1)+"allow_collect = ['agent']\n")
	h.DaemonPID = h.Spawn(fmt.Sprintf("%s %s 2>%s/log", lab.Binary(h.t), strings.Join(h.Daemon.Args(), " "), h.Daemon.Dir))
	h.Daemon.AwaitLog(" ready: ")
}

// Run runs procwitness on the host.
func (h *Host) Run(args ...string) lab.Result {
	h.t.Helper()
	ns := fmt.Sprintf("=/proc/%d/ns/", h.pid)
	enter := []string{"--net" + ns + "net", "--uts" + ns + "uts", "--mount" + ns + "mnt", "--pid" + ns + "pid_for_children"}
	return lab.Run(h.t, exec.Command("nsenter", append(enter, lab.Command(h.t, args...).Args...)...))
}

// Flags are those with which collect follows a wait to these hosts.
func (n *Network) Flags(hosts ...*Host) []string {
	flags := []string{"--tls-ca", n.ca.CertFile, "--tls-cert", n.agent.CertFile, "--tls-key", n.agent.KeyFile}
	for _, h := range hosts {
		flags = append(flags, "--hosts", h.Address)
	}
	return flags
}

// Listen opens a TCP port inside the host, for the test to serve.
func (h *Host) Listen(address string) net.Listener {
	h.t.Helper()
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", h.pid))
	Must(h.t, err)
	defer namespace.Close()
	// The thread must go back, and live on: its end would kill the servers that it has started with Pdeathsig.
	runtime.LockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	Must(h.t, err)
	defer home.Close()
	Must(h.t, unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET))
	listener, err := net.Listen("tcp", address)
	Must(h.t, unix.Setns(int(home.Fd()), unix.CLONE_NEWNET))
	runtime.UnlockOSThread()
	Must(h.t, err)
	h.t.Cleanup(func() { _ = listener.Close() })
	return listener
}
