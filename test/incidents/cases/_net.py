"""Other hosts, each a network namespace, and a router that can lose packets."""
import contextlib
import os
import signal

from lab import descendants

NEEDS = ["nftables"]
FAR, FAR6 = "198.51.100.2", "2001:db8:2::2"
SAYS_FAR = r"198\.51\.100\.2\b"
SAYS_LOST = r"(?i)retrans|resen[dt]|unack|acknowledg"  # any name for the fact that sent bytes get no ACK


class Host:
    def __init__(self, lab):
        self.lab, self.pid = lab, lab.start("unshare", "--net", "sleep", 600).pid
        lab.until(lambda: os.readlink(f"/proc/{self.pid}/ns/net") != os.readlink("/proc/self/ns/net"))
        self.net = os.readlink(f"/proc/{self.pid}/ns/net")
        self.enter = "nsenter", "--target", self.pid, "--net"
        self.sh("ip link set lo up")

    def sh(self, script):
        return self.lab.run(*self.enter, "sh", "-ec", script)

    def start(self, *argv, **options):
        return self.lab.start(*self.enter, *argv, **options)

    def listens(self, port):
        self.lab.until(lambda: self.sh(f"ss -Hltn sport = :{port}"))

    def vanish(self):
        """Ends the host's processes, so that it is as far out of sight as a real remote host."""
        for pid in descendants(os.getpid()):
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{pid}/ns/net") == self.net:
                    os.kill(pid, signal.SIGKILL)


def address(device, four, six):
    return f"ip addr add {four}/24 dev {device}; ip addr add {six}/64 dev {device} nodad; ip link set {device} up;"


def neighbour(lab):
    """A host at 192.0.2.2, one cable away from this one at 192.0.2.1."""
    host = Host(lab)
    lab.run("sh", "-ec", f"ip link add eth0 type veth peer name near netns {host.pid};" + address("eth0", "192.0.2.1", "2001:db8:1::1"))
    host.sh(address("near", "192.0.2.2", "2001:db8:1::2"))
    return host


def routed(lab):
    """Returns a router, and the host at FAR behind it."""
    router, server = neighbour(lab), Host(lab)
    lab.run("sh", "-ec", "ip route add 198.51.100.0/24 via 192.0.2.2; ip route add 2001:db8:2::/64 via 2001:db8:1::2")
    router.sh(f"ip link add far type veth peer name eth0 netns {server.pid};" + address("far", "198.51.100.1", "2001:db8:2::1") +
              "echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding")
    server.sh(address("eth0", FAR, FAR6) + "ip route add default via 198.51.100.1; ip route add default via 2001:db8:2::1")
    return router, server


def drop(router, hook="forward", match=""):
    router.sh(f"nft 'add table inet wall; add chain inet wall {hook}_rules {{ type filter hook {hook} priority 0; }}; "
              f"add rule inet wall {hook}_rules {match} drop'")


def narrow(router, rate):
    """Limits what flows towards this host."""
    router.sh(f"tc qdisc add dev near root tbf rate {rate} burst 8k latency 200ms")


def tcp(lab, port):
    """What ss knows of this host's connections to the port."""
    return lab.run("ss", "-Htnoi", f"dport = :{port}")
