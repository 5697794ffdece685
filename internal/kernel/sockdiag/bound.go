package sockdiag

import (
	"net/netip"
)

// BoundTo returns the inodes of the sockets that keep others from binding an address: "127.0.0.1:80", a path or
// "@name".
func (c *Conn) BoundTo(address string) (inodes []uint64, err error) {
	wanted, notInet := netip.ParseAddrPort(address)
	if notInet != nil {
		const showName = 0x1
		err = c.dump(unixQuery(1<<stateListen|1<<stateClose, showName), func(e entry) {
			if e.Local == address {
				inodes = append(inodes, e.Inode)
			}
		})
		return inodes, err
	}
	// The call does not say which protocol it was for, and a port is seldom taken in both by different programs.
	for _, protocol := range []string{"tcp", "udp"} {
		err = c.dumpInet(protocol, func(e entry) {
			if e.Listening && e.local.Port() == wanted.Port() && (wanted.Addr().IsUnspecified() || e.serves(wanted.Addr())) {
				inodes = append(inodes, e.Inode)
			}
		})
		if err != nil || len(inodes) > 0 {
			break
		}
	}
	return inodes, err
}
