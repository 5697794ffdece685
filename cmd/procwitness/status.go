package main

import (
	"cmp"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/internal/service/server"
	"github.com/procwitness/procwitness/internal/text"
)

func statusCommand(g *globals) *cobra.Command {
	var (
		remote remoteFlags
		asJSON bool
		probe  bool
	)
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show a daemon's health, rules, store, leaks and shipping",
		Long: `Status asks the daemon how it is doing.

Exit 0: it is healthy. 3: it works, and has problems. 1: it is stalled, or does not answer.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := remote.orLocal(g).client(cmd)
			if err != nil {
				return err
			}
			if probe {
				return c.Ping(cmd.Context())
			}
			status, err := c.Status(cmd.Context())
			switch {
			case err != nil:
			case asJSON:
				err = printJSON(cmd.OutOrStdout(), status)
			default:
				err = printStatus(cmd.OutOrStdout(), status)
			}
			switch health := server.Condition(status.Health); {
			case err != nil || health == server.Healthy:
				return err
			case health == server.Degraded:
				return &exitError{code: exitPartial}
			}
			return &exitError{code: exitFailed}
		},
	}
	remote.registerAddress(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&probe, "probe", false, "for a liveness probe: print nothing, and exit 0 unless the daemon is stalled or does not answer")
	cmd.MarkFlagsMutuallyExclusive("json", "probe")
	return cmd
}

func printStatus(w io.Writer, s client.Status) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	line := func(label, state, problem string) {
		if problem != "" {
			state += "; " + problem
		}
		fmt.Fprintf(table, "%s\t%s\n", label, text.Printable(state))
	}
	onOff := map[bool]string{true: "on", false: "off"}
	line("Health", fmt.Sprintf("%s, version %s, up for %s", s.Health, s.Version, text.Duration(time.Since(s.StartedAt))), "")
	for _, problem := range s.Problems {
		line("Problem", problem, "")
	}
	line("Episodes", fmt.Sprintf("%s, %d open", onOff[s.Episodes.Enabled], s.Episodes.Open), "")
	if s.Episodes.Slow != "" {
		line("eBPF", "not used, so a hang can take longer to be noticed", s.Episodes.Slow)
	}
	for _, rule := range s.Rules {
		line("Rule", fmt.Sprintf("%s: %s, %d captured", rule.Name, onOff[rule.Enabled], rule.Captured), rule.Problem)
	}
	store := s.Store
	line("Store", fmt.Sprintf("%s, %s of %s, in %s; %d waiting for the disk", text.Plural(store.Bundles, "bundle"),
		humanize.IBytes(uint64(store.Bytes)), humanize.IBytes(uint64(store.MaxBytes)), store.Dir, store.Backlog), store.Problem)
	line("Leaks", fmt.Sprintf("%s leaked and %d live, of a budget of %d", text.Plural(len(s.Leaks.Leaked), "helper"), s.Leaks.Live, s.Leaks.Budget), "")
	switch ship := cmp.Or(s.Shipping, &client.ShippingStatus{}); {
	case s.Shipping == nil:
		line("Shipping", "off", "")
	case ship.LagMS == 0:
		line("Shipping", "to "+ship.Bucket+", up to date", ship.Problem)
	default:
		line("Shipping", "to "+ship.Bucket+", "+text.Duration(time.Duration(ship.LagMS)*time.Millisecond)+" behind", ship.Problem)
	}
	return table.Flush()
}
