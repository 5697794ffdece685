package hosts

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/procwitness/procwitness/client"
)

// MaxDaemons caps the daemons that one command may be given.
const MaxDaemons = 1024

const (
	usualPort = "9715"
	// lookUpTime is how long the names of the daemons may take to resolve. They only say whom to ask first.
	lookUpTime = 500 * time.Millisecond
)

// Daemon is one that may have the other end of a connection.
type Daemon struct {
	URL    string
	Client *client.Client
}

// URL completes the address of a daemon, which may be a bare HOST or HOST:PORT.
func URL(address string) (string, error) {
	text := strings.TrimSpace(address)
	if ip, err := netip.ParseAddr(text); err == nil {
		text = net.JoinHostPort(ip.String(), usualPort)
	}
	if _, _, err := net.SplitHostPort(text); err != nil && !strings.Contains(text, "/") {
		text += ":" + usualPort
	}
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	if u, err := url.Parse(text); err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil {
		return "", fmt.Errorf("%.80q is not HOST, HOST:PORT or a URL like https://db1:%s", address, usualPort)
	}
	return text, nil
}

func addressOf(text string) netip.AddrPort {
	parsed, _ := netip.ParseAddrPort(text) // one that is no address matches no daemon
	return parsed
}

// splitByAddress tells the daemons that have the IP address of a peer from the others.
func splitByAddress(ctx context.Context, daemons []Daemon, peer string) (likely, others []Daemon) {
	ctx, cancel := context.WithTimeout(ctx, lookUpTime)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(askedAtOnce)
	has := make([]bool, len(daemons))
	for i, d := range daemons {
		group.Go(func() error {
			u, err := url.Parse(d.URL)
			if err != nil {
				return err
			}
			addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", u.Hostname())
			has[i] = slices.ContainsFunc(addresses, func(a netip.Addr) bool { return a.Unmap() == addressOf(peer).Addr() })
			return err
		})
	}
	_ = group.Wait() // a daemon whose name does not resolve is among the others, and fails when it is asked
	for i, d := range daemons {
		if has[i] {
			likely = append(likely, d)
		} else {
			others = append(others, d)
		}
	}
	return likely, others
}
