package main

import (
	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/internal/incident"
)

func hypothesisCommand() *cobra.Command {
	var shared stepFlags
	h := incident.Hypothesis{Confidence: new(float64)}
	cmd := &cobra.Command{
		Use:   "hypothesis [BUNDLE] STATEMENT",
		Short: "Add a hypothesis, with what would disprove it",
		Example: `  procwitness hypothesis hang.json "The disk has stalled" --id disk --confidence 0.2 \
    --falsifier "The job goes on once the lock is free" --output next.json`,
	}
	shared.register(cmd, []string{"the statement, in quotes"}, func(_ *incident.Draft, words []string) (incident.Step, error) {
		h.Statement = words[0]
		return h, nil
	})
	flags := cmd.Flags()
	flags.StringVar(&h.Falsifier, "falsifier", "", "the `observation` that would disprove it")
	flags.Float64Var(h.Confidence, "confidence", 0, "how likely it is, as a `number` from 0 to 1")
	flags.StringVar(&h.ID, "id", "", "its `ID` (default: h1, h2 and so on)")
	evidenceFlag(cmd, &h.Evidence)
	requireFlags(cmd, "falsifier", "confidence")
	return cmd
}

func falsifyCommand() *cobra.Command {
	var shared stepFlags
	var f incident.Falsify
	cmd := &cobra.Command{
		Use:     "falsify [BUNDLE] ID",
		Short:   "Mark a hypothesis as falsified, and keep it",
		Example: `  procwitness falsify after.json disk --because "The job went on" --output next.json`,
	}
	shared.register(cmd, []string{"the ID of a hypothesis"}, func(_ *incident.Draft, words []string) (incident.Step, error) {
		f.ID = words[0]
		return f, nil
	})
	cmd.Flags().StringVar(&f.Because, "because", "", "the `observation` that disproves it")
	evidenceFlag(cmd, &f.Evidence)
	return cmd
}
