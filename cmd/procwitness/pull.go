package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/evidence"
)

const (
	// shortID is how much of an ID list prints.
	shortID = 12
	// followRetries outlasts a restart: the pauses add up to about five minutes.
	followRetries = 12
	followWait    = 2 * time.Minute
)

func pullCommand(g *globals) *cobra.Command {
	var (
		remote      remoteFlags
		stored      *storageFlags
		filter      queryFlags
		follow      bool
		path, inDir string
	)
	cmd := &cobra.Command{
		Use:   "pull ID | latest | --follow",
		Short: "Fetch a stored bundle from a daemon, and verify it",
		Long: `Fetch a bundle by its ID, or by any start of it that no other has. Nothing is written unless the
bundle verifies. The exit code is 3 if the bundle is partial.

With --follow, fetch every stored bundle and then each new one, one a line, until interrupted.
It ends by printing the cursor to go on from with --after.`,
		Example: `  procwitness pull 3f9c0a1b22de | procwitness show -
  procwitness pull --follow --after now --output-dir evidence/`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			q, err := filter.query()
			switch {
			case err != nil:
				return err
			case follow == (len(args) == 1):
				return usageError(errors.New("give either the ID of a bundle or --follow"))
			case !follow && filter != (queryFlags{}):
				return usageError(errors.New("--after and the filters need --follow"))
			case follow && path != "" && path != stdio:
				return usageError(errors.New("--follow writes to standard output or to --output-dir"))
			case follow:
				remote.retries = followRetries
			}
			c, err := stored.open(cmd, g)
			if err != nil {
				return err
			}
			save := func(sealed client.Sealed) error { return savePulled(sealed, path, inDir) }
			if follow {
				return followBundles(cmd, c, q, save)
			}
			return stored.explain(pullOne(cmd.Context(), c, args[0], save))
		},
	}
	remote.register(cmd)
	stored = addStorageFlags(cmd, &remote)
	filter.register(cmd)
	cmd.Flags().BoolVar(&follow, "follow", false, "fetch every bundle, and wait for more")
	cmd.Flags().StringVarP(&path, "output", "o", "", "write the bundle to this `file` (default standard output)")
	cmd.Flags().StringVar(&inDir, "output-dir", "", "write each bundle to ID.json in this `directory`")
	cmd.MarkFlagsMutuallyExclusive("output", "output-dir")
	cmd.MarkFlagsMutuallyExclusive("follow", "state-dir")
	return cmd
}

func savePulled(sealed client.Sealed, path, inDir string) error {
	if inDir != "" {
		if err := os.MkdirAll(inDir, 0o700); err != nil {
			return err
		}
		path = filepath.Join(inDir, sealed.Bundle.ID()+".json")
	}
	out, err := openOutput(path)
	if err != nil {
		return err
	}
	defer out.Discard()
	return out.finish(sealed.Data)
}

func pullOne(ctx context.Context, s storage, given string, save func(client.Sealed) error) error {
	reference, ok := parseReference(given)
	if !ok {
		return fmt.Errorf("%.80q is not a bundle ID: give the hex digits that list prints, or latest", given)
	}
	sealed, err := fetch(ctx, s, reference)
	if err == nil {
		err = save(sealed)
	}
	if err == nil && sealed.Bundle.Completeness != evidence.Complete {
		return &exitError{code: exitPartial}
	}
	return err
}

// followBundles passes over a bundle that is gone, damaged or untrusted, so that one cannot block
// all later ones, and then ends with a failure.
func followBundles(cmd *cobra.Command, c storage, q client.Query, save func(client.Sealed) error) (err error) {
	ctx, refused := cmd.Context(), 0
	defer func() {
		if q.After != "" {
			warn(cmd, "to go on from here: --after %s", q.After)
		}
		if ctx.Err() != nil {
			err = nil
		}
		if err == nil && refused > 0 {
			err = fmt.Errorf("%d of the bundles were refused", refused)
		}
	}()
	// The first listing does not wait, so "now" becomes a cursor that outlasts a lost connection.
	for ; ; q.Wait = followWait {
		page, err := c.List(ctx, q)
		if err != nil {
			return err
		}
		warnOfGaps(cmd, page)
		for _, entry := range page.Bundles {
			sealed, err := c.Pull(ctx, entry.ID)
			problem, _ := errors.AsType[*client.Problem](err)
			_, invalid := errors.AsType[*evidence.Refusal](err)
			switch {
			case err == nil:
				if err := save(sealed); err != nil {
					return err
				}
			case problem != nil && problem.Status == http.StatusNotFound:
				warn(cmd, "bundle %s was removed before it could be pulled", entry.ID)
			case invalid || (problem != nil && problem.Status == http.StatusInternalServerError):
				refused++
				warn(cmd, "bundle %s is left out: %v", entry.ID, err)
			default:
				return err
			}
			q.After = entry.Cursor
		}
		q.After = page.Next
	}
}
