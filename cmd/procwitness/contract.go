package main

import "github.com/spf13/cobra"

func contractCommand() *cobra.Command {
	var contractPath, outputPath string
	var digest bool
	cmd := &cobra.Command{
		Use:   "contract",
		Short: "Print the evidence contract",
		Long: `Contract prints the built-in contract: subject kinds, statuses, transitions,
receipts, closures, programmes and limits. Edit a copy and pass it to the other
commands with --contract. With --contract, this command checks that file.`,
		Example: "  procwitness contract > contract.json\n  procwitness contract --contract contract.json --sha256",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			contract, err := loadContract(contractPath)
			if err != nil {
				return err
			}
			if digest {
				return writeResult(outputPath, []byte(contract.SHA256()+"\n"), contractPath)
			}
			return writeResult(outputPath, contract.JSON(), contractPath)
		},
	}
	contractFlag(cmd, &contractPath)
	outputFlag(cmd, &outputPath)
	cmd.Flags().BoolVar(&digest, "sha256", false, "print only the contract's digest, which a seal records")
	return cmd
}
