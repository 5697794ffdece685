package main

import "github.com/spf13/cobra"

func collectCommands(*globals) []*cobra.Command { return nil }
