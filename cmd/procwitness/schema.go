package main

import (
	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/evidence"
)

func schemaCommand() *cobra.Command {
	var outputPath string
	cmd := &cobra.Command{
		Use:   "schema [bundle|contract|handoff|diff|verification|facts]",
		Short: "Print the JSON Schema of a bundle or another document",
		Long: `Schema prints a JSON Schema (draft 2020-12), by default that of a raw or sealed
bundle. It gives the shape only: seal and verify check the rules.`,
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: []string{"bundle", "contract", "handoff", "diff", "verification", "facts"},
		RunE: func(_ *cobra.Command, args []string) error {
			schema, err := evidence.JSONSchema(append(args, "bundle")[0])
			if err != nil {
				return usageError(err)
			}
			return writeResult(outputPath, schema)
		},
	}
	outputFlag(cmd, &outputPath)
	return cmd
}
