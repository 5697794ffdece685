//go:build manual

package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"github.com/procwitness/procwitness/internal/version"
)

// manualCommands exist only in the build that `make package` runs to write the man pages.
func manualCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use: "manual DIR", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			root := cmd.Root()
			root.DisableAutoGenTag = true
			return doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "procwitness " + version.String(), Manual: "procwitness"}, args[0])
		},
	}}
}
