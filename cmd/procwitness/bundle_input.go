package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/service/store"
	"github.com/procwitness/procwitness/internal/textfile"
)

// fetcher returns the bytes of the stored bundle that a reference names. A command's context carries one.
type fetcher func(ctx context.Context, reference string) ([]byte, error)

type fetcherKey struct{}

// takesStored lets a command's bundles be stored ones. remote is its flags for a daemon, if it has any of its own.
func takesStored(cmd *cobra.Command, g *globals, remote *remoteFlags) {
	if remote == nil {
		remote = &remoteFlags{}
		remote.registerAddress(cmd)
	}
	flags := addStorageFlags(cmd, remote)
	var get fetcher = func(ctx context.Context, reference string) ([]byte, error) {
		s, err := flags.open(cmd, g)
		if err != nil {
			return nil, err
		}
		sealed, err := fetch(ctx, s, reference)
		return sealed.Data, flags.explain(err)
	}
	cmd.PreRun = func(cmd *cobra.Command, _ []string) {
		cmd.SetContext(context.WithValue(cmd.Context(), fetcherKey{}, get))
	}
}

// readBundles returns the bytes of a file, which may be compressed. If there is no such file, the name may be that of
// a stored bundle.
func readBundles(ctx context.Context, path string) ([]byte, error) {
	data, err := readInput(path)
	get, canFetch := ctx.Value(fetcherKey{}).(fetcher)
	if reference, ok := parseReference(path); ok && canFetch && errors.Is(err, fs.ErrNotExist) {
		if data, err = get(ctx, reference); err != nil {
			return nil, fmt.Errorf("there is no file %s, and the search for a stored bundle failed: %w", path, err)
		}
	}
	if err != nil || !store.IsCompressed(data) {
		return data, err
	}
	plain, err := store.Decompress(data)
	if err == nil {
		defer plain.Close()
		data, err = textfile.Read(plain, evidence.MaxBytes)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot decompress %s: %w", inputName(path), err)
	}
	return data, nil
}
