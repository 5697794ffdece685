package main

import "github.com/spf13/cobra"

func showCommands(*globals) []*cobra.Command { return []*cobra.Command{showCommand()} }
