package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/internal/text"
)

func leaksCommand(g *globals) *cobra.Command {
	var (
		asJSON bool
		budget int
		remote remoteFlags
	)
	cmd := &cobra.Command{
		Use:   "leaks",
		Short: "List the helpers that were killed and are still stuck in the kernel",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			leaks, err := readLeaks(cmd, collector.Config{RuntimeDir: g.runtimeDir, LeakBudget: budget}, &remote)
			if err != nil {
				return err
			}
			if !asJSON {
				return printLeaks(cmd.OutOrStdout(), leaks)
			}
			return printJSON(cmd.OutOrStdout(), leaks)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().IntVar(&budget, "leak-budget", collector.DefaultLeakBudget, "the size of the budget, in `helpers`, to compare the leaks with")
	remote.register(cmd)
	return cmd
}

func readLeaks(cmd *cobra.Command, config collector.Config, remote *remoteFlags) (collector.Leaks, error) {
	if remote.wanted() {
		daemon, err := remote.client(cmd)
		if err != nil {
			return collector.Leaks{}, err
		}
		leaks, err := daemon.Leaks(cmd.Context())
		return collector.Leaks(leaks), err
	}
	c, err := collector.New(config)
	if err != nil {
		return collector.Leaks{}, err
	}
	defer c.Close()
	return c.Leaks()
}

func printLeaks(w io.Writer, leaks collector.Leaks) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Helpers: %d leaked and %d live, of a budget of %d.\n", len(leaks.Leaked), leaks.Live, leaks.Budget)
	if leaks.JournalDamaged {
		fmt.Fprintln(table, "The journal was damaged, and has been rebuilt from the slots.")
	}
	if len(leaks.Leaked) > 0 {
		fmt.Fprintln(table, "\nHELPER\tKILLED AT\tTARGET\tSURFACE\tDEVICE\tFILE")
		for _, leak := range leaks.Leaked {
			fmt.Fprintf(table, "%d\t%s\t%d\t%s\t%s\t%s\n", leak.PID, leak.At.Format(time.RFC3339), leak.Target.PID,
				text.Printable(leak.Surface), text.Printable(strings.Join(leak.Devices, ",")), text.Printable(leak.Path))
		}
		fmt.Fprintln(table, "\nEach ends by itself when its filesystem answers. Until then that read is not tried again.")
	}
	return table.Flush()
}
