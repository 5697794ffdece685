package main

import "github.com/spf13/cobra"

func evidenceCommands(*globals) []*cobra.Command {
	return []*cobra.Command{
		sealCommand(), verifyCommand(), handoffCommand(), diffCommand(),
		templateCommand(), contractCommand(), schemaCommand(), keygenCommand(),
	}
}
