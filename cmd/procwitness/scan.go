package main

import (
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
			return shared.run(cmd, g, request.ForScan(req))
		},
	}
	cmd.Flags().StringVar(&req.States, "state", "D", "list the threads in these `states`: letters as ps shows them, or all")
	shared.register(cmd)
	return cmd
}
