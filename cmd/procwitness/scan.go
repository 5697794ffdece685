package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/internal/request"
)

func scanCommand(g *globals) *cobra.Command {
	var (
		shared collectionFlags
		req    collector.ScanRequest
	)
	cmd := &cobra.Command{
		Use:   "scan",
		Short: "List the stuck threads of the host, grouped by kernel stack",
		Example: `  procwitness scan
  procwitness scan --state all --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("expect-start-ticks") {
				return usageError(errors.New("--expect-start-ticks needs one process, so it does not go with scan"))
			}
			return shared.run(cmd, g, request.ForScan(req))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&req.States, "state", "D", "the thread `states` to take: letters as ps shows them, or all")
	// A caller may pass one set of flags to collect and scan alike.
	flags.Bool("ptrace", false, "has no effect: a scan takes kernel stacks only")
	flags.Uint64("expect-start-ticks", 0, "")
	_ = flags.MarkHidden("expect-start-ticks")
	shared.register(cmd)
	return cmd
}
