package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/internal/incident"
)

func receiptCommand() *cobra.Command {
	var shared stepFlags
	var source attachFlags
	var r incident.Receipt
	cmd := &cobra.Command{
		Use:   "receipt [BUNDLE] KIND (--evidence ID | --file FILE | -- COMMAND...)",
		Short: "Record that a step happened, with the evidence of it",
		Long: `Receipt cites surfaces of the bundle, or attaches one as attach does. It refuses a receipt that the bundle
contradicts, or that rests only on the evidence of another step. 'procwitness contract' lists the kinds.

The receipt is shown as asserted, with the start of its evidence. --expect refuses evidence that does not pass a
test, and records the test. That is a jq program that must give true, or else a regular expression that must match.

After a hang, cause_absent comes from 'procwitness collect --follows'.`,
		Example: `  procwitness receipt after.json recurrence_control --file backup.sh --output next.json
  procwitness receipt pr.json live_identity --revision v2.4.1 --output next.json -- app --version
  procwitness receipt alert.json acknowledgement --file page.json --expect '.status == "acknowledged"' --output next.json`,
	}
	shared.register(cmd, []string{"the kind of receipt"}, func(d *incident.Draft, words []string) (incident.Step, error) {
		r.Kind = words[0]
		if err := r.Check(d); err != nil {
			return nil, err
		}
		err := source.read(cmd)
		r.Attach = source.Attach
		return r, err
	})
	source.register(cmd, &shared)
	evidenceFlag(cmd, &r.Evidence)
	flags := cmd.Flags()
	flags.StringVar(&r.At, "at", "", "when it happened: an RFC 3339 `time`, or how long ago (default: now)")
	flags.StringVar(&r.Revision, "revision", "", "the exact `revision`, such as a commit, that the receipt is for")
	flags.StringVar(&r.State, "state", "", "for the kind disposition: its `state`, such as release")
	flags.StringVar(&r.Detail, "detail", "", "a free-text `note` to keep with the receipt")
	flags.Func("expect", "a `test` that the evidence must pass, in jq or as a regular expression; start it with jq: or re: to say which", func(test string) error {
		if r.Expect != "" || strings.TrimSpace(test) == "" { // as from a shell variable that is not set
			return errors.New("give one test that is not empty")
		}
		r.Expect = test
		return nil
	})
	flags.StringVar(&r.Absent, "absent", "", "for cause_absent: `what` the evidence shows not to be there")
	flags.StringVar(&r.Control, "control", "", "with --absent: `ID` of the surface where the same search found it")
	return cmd
}
