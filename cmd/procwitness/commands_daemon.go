package main

import "github.com/spf13/cobra"

func daemonCommands(*globals) []*cobra.Command { return nil }
