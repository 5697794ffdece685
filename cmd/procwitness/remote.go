package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/certs"
	"github.com/procwitness/procwitness/internal/keys"
	"github.com/procwitness/procwitness/internal/redact"
	"github.com/procwitness/procwitness/internal/request"
	"github.com/procwitness/procwitness/internal/service/daemon"
	"github.com/procwitness/procwitness/internal/text"
)

// remoteFlags say how to reach a daemon.
type remoteFlags struct {
	remote        string
	cert, key, ca string
	trust         string
	hosts         []string // the daemons to which a wait is followed
	retries       int      // not a flag; zero for the client's default
}

func (f *remoteFlags) register(cmd *cobra.Command) {
	f.registerAddress(cmd)
	cmd.Flags().StringVar(&f.trust, "trust", "", "require that a key in this `file` signed what the daemon sends")
}

// registerAddress is for a command that receives no bundle.
func (f *remoteFlags) registerAddress(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.remote, "remote", "", "ask the daemon at this `socket or https URL`, such as "+client.DefaultSocket)
	flags.StringVar(&f.cert, "tls-cert", "", "client certificate `file` for an https --remote")
	flags.StringVar(&f.key, "tls-key", "", "`file` with the key of --tls-cert")
	flags.StringVar(&f.ca, "tls-ca", "", "`file` with the certificate authorities that may sign the daemon's certificate (default: the system's)")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
}

// wanted reports whether the command should ask a daemon and not work by itself.
func (f *remoteFlags) wanted() bool {
	return f.remote != "" || f.cert+f.ca+f.trust != "" && len(f.hosts) == 0
}

// orLocal is for commands that always ask a daemon. Without --remote that is the one in the runtime
// directory, and for a user who runs none there, the host's.
func (f remoteFlags) orLocal(g *globals) *remoteFlags {
	own := filepath.Join(cmp.Or(g.runtimeDir, collector.DefaultRuntimeDir()), daemon.SocketName)
	// A user's default directory may be in /tmp, where anyone could have put a socket.
	var st syscall.Stat_t
	if g.runtimeDir != "" || (syscall.Lstat(own, &st) == nil && int(st.Uid) == os.Geteuid()) {
		f.remote = cmp.Or(f.remote, own)
	}
	return &f
}

// client returns a client of the daemon, by default the one on this host.
func (f *remoteFlags) client(cmd *cobra.Command) (*client.Client, error) {
	secure := strings.HasPrefix(f.remote, "https://")
	switch {
	case secure && f.cert == "":
		return nil, usageError(errors.New("an https --remote needs --tls-cert and --tls-key"))
	case !secure && f.cert+f.ca != "" && len(f.hosts) == 0:
		return nil, usageError(errors.New("the --tls flags need a --remote that starts with https://"))
	}
	config, err := f.config(cmd, secure)
	if err != nil {
		return nil, err
	}
	c, err := client.New(config)
	if err != nil {
		return nil, usageError(fmt.Errorf("--remote: %w", err))
	}
	return c, nil
}

func (f *remoteFlags) config(cmd *cobra.Command, secure bool) (config client.Config, err error) {
	config = client.Config{Remote: f.remote, Retries: f.retries, OnRetry: func(cause error, pause time.Duration) {
		warn(cmd, "%v; trying again in %v", cause, pause)
	}}
	if secure {
		config.TLS, err = f.tls()
	}
	if err == nil && f.trust != "" {
		config.Trust, err = keys.LoadPublic(f.trust)
	}
	return config, err
}

func (f *remoteFlags) tls() (*tls.Config, error) {
	pair, err := certs.LoadPair(f.cert, f.key)
	if err != nil {
		return nil, err
	}
	// Offering it whatever authorities the daemon lists gets "unknown authority", not "certificate required".
	config := &tls.Config{GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }}
	if f.ca != "" {
		authorities, err := certs.LoadAuthorities(f.ca)
		if err != nil {
			return nil, err
		}
		config.RootCAs = authorities.Pool()
	}
	return config, nil
}

// collect has the daemon run a plan, and calls each with every verified bundle and its exact bytes.
func (f *remoteFlags) collect(ctx context.Context, cmd *cobra.Command, plan request.Plan, each func(*evidence.Bundle, []byte) error) error {
	c, err := f.client(cmd)
	if err != nil {
		return err
	}
	defer c.Close()
	got, err := c.Collect(ctx, plan.JSON())
	if err != nil {
		return err
	}
	if got.StoreError != "" {
		warn(cmd, "the daemon did not store this: %s", got.StoreError)
	}
	for _, sealed := range got.Bundles {
		if err := each(sealed.Bundle, sealed.Data); err != nil {
			return err
		}
	}
	return nil
}

// warn prints one line on standard error, which may hold a daemon's words.
func warn(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.ErrOrStderr(), "procwitness:", text.Printable(redact.Message(fmt.Sprintf(format, args...))))
}
