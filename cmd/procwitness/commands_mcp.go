package main

import "github.com/spf13/cobra"

func mcpCommands(g *globals) []*cobra.Command { return []*cobra.Command{mcpCommand(g)} }
