package main

import "github.com/spf13/cobra"

func evidenceCommands(*globals) []*cobra.Command { return nil }
