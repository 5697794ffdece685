package main

import "github.com/spf13/cobra"

func mcpCommands(*globals) []*cobra.Command { return nil }
