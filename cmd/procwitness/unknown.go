package main

import (
	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/internal/incident"
)

func unknownCommand() *cobra.Command {
	var shared stepFlags
	var u incident.Unknown
	cmd := &cobra.Command{
		Use:   "unknown [BUNDLE] QUESTION",
		Short: "Add an open question, which blocks transitions until it is resolved",
		Example: `  procwitness unknown hang.json "Why does the backup keep the lock?" --owner storage \
    --probe "read backup.sh" --discriminator "It has a time limit, or none" --output next.json`,
	}
	shared.register(cmd, []string{"the question, in quotes"}, func(_ *incident.Draft, words []string) (incident.Step, error) {
		u.Question = words[0]
		return u, nil
	})
	flags := cmd.Flags()
	flags.StringVar(&u.Owner, "owner", "", "`who` will answer it")
	flags.StringVar(&u.Probe, "probe", "", "the cheapest safe `way` to find out")
	flags.StringVar(&u.Discriminator, "discriminator", "", "what each possible `result` of the probe would mean")
	flags.StringVar(&u.ID, "id", "", "its `ID` (default: u1, u2 and so on)")
	flags.StringSliceVar(&u.Blocks, "blocks", nil, "the `transitions` that are blocked until it is answered (default: VERIFIED,CLOSED)")
	flags.StringVar(&u.Deadline, "deadline", "1h", "when the answer is due: an RFC 3339 `time`, or a duration from now")
	flags.StringArrayVar(&u.AbortIf, "abort-if", nil, "a `condition` that stops the probe; repeatable (default: the deadline passes)")
	requireFlags(cmd, "owner", "probe", "discriminator")
	return cmd
}

func resolveCommand() *cobra.Command {
	var shared stepFlags
	var r incident.Resolve
	cmd := &cobra.Command{
		Use:     "resolve [BUNDLE] ID",
		Short:   "Answer an unknown",
		Example: `  procwitness resolve after.json u1 --answer "It has no time limit" --evidence backup.sh --output next.json`,
	}
	shared.register(cmd, []string{"the ID of an unknown"}, func(_ *incident.Draft, words []string) (incident.Step, error) {
		r.ID = words[0]
		return r, nil
	})
	cmd.Flags().StringVar(&r.Answer, "answer", "", "the `answer` to the question")
	evidenceFlag(cmd, &r.Evidence)
	requireFlags(cmd, "answer")
	return cmd
}
