package main

import "github.com/spf13/cobra"

func collectCommands(g *globals) []*cobra.Command {
	return []*cobra.Command{collectCommand(g), scanCommand(g), leaksCommand(g), doctorCommand(g)}
}
