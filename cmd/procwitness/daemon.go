package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/internal/service/config"
	"github.com/procwitness/procwitness/internal/service/daemon"
)

func daemonCommand(g *globals) *cobra.Command {
	var (
		flags daemon.Flags
		check bool
	)
	cmd := &cobra.Command{
		Use:   "daemon",
		Short: "Capture hangs as they happen, and serve the bundles",
		Long: `Watch the host for what triage would report, keep each hang as an episode, capture those that last
and those that a rule matches, and serve the API on a Unix socket to root and the procwitness group.

It needs no config file. SIGHUP reloads the config, and SIGTERM stops the daemon.`,
		Example: `  procwitness daemon
  procwitness daemon --check --config new.toml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			flags.RuntimeDir = g.runtimeDir
			if !check {
				return daemon.Run(cmd.Context(), flags)
			}
			c, err := daemon.Check(flags)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "%s: ok\n", cmp.Or(c.Path, "no config file, so the defaults apply"))
			switch e := c.Episodes; {
			case !e.Enabled:
				fmt.Fprintln(cmd.OutOrStdout(), "episodes: off")
			case *e.Capture:
				fmt.Fprintf(cmd.OutOrStdout(), "episodes: a look every %v, captured after %v\n", e.Interval, e.For)
			default:
				fmt.Fprintf(cmd.OutOrStdout(), "episodes: a look every %v, not captured\n", e.Interval)
			}
			for _, r := range c.Rules {
				state := fmt.Sprintf("states %s, for %v, cooldown %v", r.States, r.For, r.Cooldown)
				if !r.Enabled {
					state = "off"
				}
				fmt.Fprintf(cmd.OutOrStdout(), "rule %s (%s): %s\n", r.Name, state, strings.Join(strings.Fields(r.When.String()), " "))
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&flags.Config, "config", "", "config `file` (default "+config.DefaultPath+", if it exists)")
	cmd.Flags().StringVar(&flags.Socket, "socket", "", "`path` of the API's socket (default "+daemon.SocketName+" in the runtime directory)")
	cmd.Flags().StringVar(&flags.StateDir, "state-dir", "", "`directory` of the bundles and the host key (default /var/lib/procwitness, or a private one without root)")
	cmd.Flags().BoolVar(&check, "check", false, "check the config, its rules and its certificates, and exit")
	return cmd
}
