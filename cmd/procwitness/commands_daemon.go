package main

import "github.com/spf13/cobra"

func daemonCommands(g *globals) []*cobra.Command {
	return append(manualCommands(), daemonCommand(g), listCommand(g), pullCommand(g))
}
