package sockdiag

import (
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/observe"
)

// markEphemeral finds the UDP sockets whose address the kernel may have chosen when they first sent something.
func (c *Conn) markEphemeral(found map[uint64]observe.Socket) {
	portRange := sync.OnceValues(c.localPortRange)
	for inode, s := range found {
		if local, _ := netip.ParseAddrPort(s.Local); s.Protocol == "udp" && s.Listening && local.Addr().IsUnspecified() {
			first, last := portRange()
			s.Ephemeral = s.Ephemeral || first <= local.Port() && local.Port() <= last
			found[inode] = s
		}
	}
}

// localPortRange returns net.ipv4.ip_local_port_range, or every port if that cannot be read.
func (c *Conn) localPortRange() (first, last uint16) {
	var reading sync.WaitGroup
	first, last = 0, 1<<16-1
	reading.Go(func() {
		if c.namespace != 0 {
			runtime.LockOSThread() // and never unlocked, so that the thread ends with the goroutine
			if unix.Setns(c.namespace, unix.CLONE_NEWNET) != nil {
				return
			}
		}
		text, _ := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
		_, _ = fmt.Sscan(string(text), &first, &last)
	})
	reading.Wait()
	return first, last
}
