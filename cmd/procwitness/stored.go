package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/service/offline"
)

// latest names the bundle that was stored last.
const latest = "latest"

// storage is what a daemon has stored, read through its API or from its directory.
type storage interface {
	List(context.Context, client.Query) (client.Page, error)
	Pull(context.Context, string) (client.Sealed, error)
	History(ctx context.Context, since, until time.Time) (client.History, error)
}

// storageFlags say where that is. By default it is with the daemon of this host.
type storageFlags struct {
	*remoteFlags
	stateDir string
}

// addStorageFlags gives a command the flags for stored bundles. remote has the others, and must be registered already.
func addStorageFlags(cmd *cobra.Command, remote *remoteFlags) *storageFlags {
	f := &storageFlags{remoteFlags: remote}
	cmd.Flags().Var(pathValue{&f.stateDir}, "state-dir", "read the daemon's state `directory` directly, even while it is down")
	cmd.MarkFlagsMutuallyExclusive("state-dir", "remote")
	return f
}

func (f *storageFlags) open(cmd *cobra.Command, g *globals) (storage, error) {
	if f.stateDir == "" {
		return f.orLocal(g).client(cmd)
	}
	config, err := f.config(cmd, false)
	if err != nil {
		return nil, err
	}
	log := hclog.New(&hclog.LoggerOptions{Name: "procwitness", Output: cmd.ErrOrStderr(), DisableTime: true})
	return offline.Open(cmd.Context(), f.stateDir, evidence.VerifyOptions{Trust: config.Trust}, log)
}

// explain adds the way out to an error of a daemon on this host that is down.
func (f *storageFlags) explain(err error) error {
	if errors.Is(err, client.ErrUnreachable) && !strings.HasPrefix(f.remote, "https://") {
		return fmt.Errorf("%w; --state-dir /var/lib/procwitness reads its files instead", err)
	}
	return err
}

// listAll joins the pages of a listing.
func listAll(ctx context.Context, s storage, q client.Query) (client.Page, error) {
	all := client.Page{More: true}
	for q.Limit = 1000; all.More; q.After = all.Next {
		page, err := s.List(ctx, q)
		if err != nil {
			return all, err
		}
		all = client.Page{
			Bundles: append(all.Bundles, page.Bundles...), Next: page.Next, More: page.More && page.Next != q.After,
			Removed: all.Removed + page.Removed, Reset: all.Reset || page.Reset,
		}
	}
	return all, nil
}

// parseReference reads the name of a stored bundle: latest, the start of an ID, or the URN that a handoff gives.
func parseReference(given string) (reference string, ok bool) {
	const idLength = 64
	reference = strings.TrimPrefix(strings.ToLower(strings.TrimSpace(given)), "sha256:")
	reference = strings.TrimPrefix(reference, "urn:procwitness:bundle:")
	isID := reference != "" && len(reference) <= idLength && strings.Trim(reference, "0123456789abcdef") == ""
	return reference, isID || reference == latest
}

// fetch returns the stored bundle that a reference names.
func fetch(ctx context.Context, s storage, reference string) (client.Sealed, error) {
	q := client.Query{IDPrefix: strings.TrimPrefix(reference, latest)}
	page, err := listAll(ctx, s, q)
	switch found := page.Bundles; {
	case err != nil:
		return client.Sealed{}, err
	case len(found) == 0 && reference == latest:
		return client.Sealed{}, errors.New("no bundle is stored yet")
	case len(found) == 0:
		return client.Sealed{}, fmt.Errorf("no stored bundle has an ID that starts with %s", reference)
	case len(found) > 1 && reference != latest:
		return client.Sealed{}, fmt.Errorf("%d stored bundles have an ID that starts with %s, such as %.*s and %.*s: give more of it",
			len(found), reference, shortID, found[0].ID, shortID, found[1].ID)
	default:
		return s.Pull(ctx, found[len(found)-1].ID)
	}
}
