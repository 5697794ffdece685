package main

import (
	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/internal/incident"
)

func transitionCommand() *cobra.Command {
	var shared stepFlags
	var t incident.Transition
	cmd := &cobra.Command{
		Use:   "transition [BUNDLE] NAME",
		Short: "Choose the one next transition, such as CLOSED",
		Long: `Transition names the next step and the receipt that will prove it, and says what that still needs. Once all
its receipts count, it is complete, and the bundle claims its closure.

With --closure, nothing is written unless that closure is proved now.`,
		Example: "  procwitness transition controlled.json CLOSED --closure incident_closed --output closed.json",
	}
	shared.register(cmd, []string{"the name of a transition"}, func(_ *incident.Draft, words []string) (incident.Step, error) {
		t.Name = words[0]
		return t, nil
	})
	flags := cmd.Flags()
	flags.StringVar(&t.Receipt, "receipt", "", "`kind` of the receipt that will prove it (default: one that fits the bundle)")
	flags.StringVar(&t.Revision, "revision", "", "the only `revision` at which that receipt counts")
	flags.StringVar(&t.Closure, "closure", "", "write nothing unless the bundle proves the closure of this `name`")
	return cmd
}
