package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/internal/keys"
)

func keygenCommand() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "keygen [KEY]",
		Short: "Make an Ed25519 key pair for signing bundles",
		Long: `Keygen writes a private key to KEY (default procwitness.key), for --sign, and its
public key to KEY.pub, for --trust. Both are PEM, as openssl reads and writes
them. It never replaces a file.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 && path != "" {
				return usageError(errors.New("name the key once"))
			}
			if path = cmp.Or(append(args, path, "procwitness.key")...); path == stdio {
				return usageError(errors.New("a key pair is two files: give a path"))
			}
			if err := keys.Generate(path); err != nil {
				return err
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "private key: %s (keep it; use it with --sign)\npublic key:  %[1]s.pub (hand it out for --trust)\n", path)
			return err
		},
	}
	cmd.Flags().VarP(pathValue{&path}, "output", "o", "the private key's `file`; the same as KEY")
	return cmd
}
