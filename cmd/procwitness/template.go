package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/incident"
)

func templateCommand() *cobra.Command {
	var contractPath, outputPath, programme string
	cmd := &cobra.Command{
		Use:   "template KIND",
		Short: "Print a raw bundle to fill in",
		Long: `Template prints a raw bundle for evidence that you gather yourself. Replace each
"<FILL IN: …>" and each null time or identity number, remove what you do not
need, and seal it; seal lists what is still missing. To write no JSON, start with
'procwitness attach --subject KIND' instead.

The built-in kinds are process, thread, host, workflow_transaction,
network_stream, storage_transfer and alert_delivery.`,
		Example: "  procwitness template alert_delivery > alert.raw.json",
		Args:    cobra.MaximumNArgs(1),
		ValidArgsFunction: func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			return incident.Kinds(evidence.BuiltinContract()), cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(_ *cobra.Command, args []string) error {
			contract, err := loadContract(contractPath)
			if err != nil {
				return err
			}
			if len(args) == 0 {
				return usageError(errors.New("give a kind: " + strings.Join(incident.Kinds(contract), ", ")))
			}
			raw, err := incident.Template(contract, args[0], programme)
			if err != nil {
				return usageError(err)
			}
			return writeResult(outputPath, raw, contractPath)
		},
	}
	contractFlag(cmd, &contractPath)
	outputFlag(cmd, &outputPath)
	cmd.Flags().StringVar(&programme, "programme", "", "`name` of the programme to follow (default: the first one for that kind)")
	return cmd
}
