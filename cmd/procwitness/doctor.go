package main

import (
	"errors"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/internal/doctor"
	"github.com/procwitness/procwitness/internal/text"
)

func doctorCommand(g *globals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Try every source on this host, and say how to fix what does not work",
		Long:  "Doctor collects its own process, touches no other, and asks the daemon for its status.\nIt exits 1 only if nothing can be collected.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			report := doctor.Run(cmd.Context(), collector.Config{RuntimeDir: g.runtimeDir})
			daemon, err := remoteFlags{retries: -1}.orLocal(g).client(cmd)
			if err != nil {
				return err
			}
			report.Checks = append(report.Checks, doctor.CheckDaemon(cmd.Context(), daemon))
			if asJSON {
				err = printJSON(cmd.OutOrStdout(), report)
			} else {
				err = printChecks(cmd.OutOrStdout(), report.Checks)
			}
			if err == nil && !report.CanCollect {
				return errors.New("nothing can be collected here")
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func printChecks(w io.Writer, checks []doctor.Check) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, check := range checks {
		fmt.Fprintf(table, "%s\t%s\t%s\n", check.Name, check.Status, text.Printable(check.Detail))
		if check.Remedy != "" {
			fmt.Fprintf(table, "\t\tto fix: %s\n", check.Remedy)
		}
	}
	return table.Flush()
}
