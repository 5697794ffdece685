package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/internal/incident"
	"github.com/procwitness/procwitness/internal/incident/capture"
)

// attachFlags say what to read into a surface: a file, or the command after "--".
type attachFlags struct {
	incident.Attach
	file    *string
	timeout time.Duration
	alsoOK  []int
}

func (f *attachFlags) register(cmd *cobra.Command, shared *stepFlags) {
	shared.reads = make([]string, 1)
	f.file = &shared.reads[0]
	flags := cmd.Flags()
	flags.Var(pathValue{f.file}, "file", "attach this `file`, or - for standard input")
	flags.StringVar(&f.ID, "id", "", "`ID` of the new surface (default: the name of the file, the program or the receipt)")
	flags.StringVar(&f.Authority, "authority", "", "the `system` that the evidence comes from (default: operator)")
	durationFlag(cmd, &f.timeout, "timeout", 10*time.Second, "deadline for the read or the command")
	flags.IntSliceVar(&f.alsoOK, "ok-exit", nil, "exit `codes` besides 0 that mean success, such as the 1 of grep")
}

// read leaves Reading nil if there is neither a file nor a command.
func (f *attachFlags) read(cmd *cobra.Command) (err error) {
	var argv []string
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		argv = cmd.Flags().Args()[dash:]
	}
	switch {
	case f.timeout <= 0:
		return usageError(errors.New("--timeout must be above 0"))
	case *f.file != "" && len(argv) > 0:
		return usageError(errors.New("give --file or a command, not both"))
	case *f.file != "":
		f.Reading, err = capture.File(cmd.Context(), *f.file, f.timeout)
	case len(argv) > 0:
		f.Reading, err = capture.Command(cmd.Context(), argv, f.timeout, f.alsoOK)
	}
	return err
}

func attachCommand() *cobra.Command {
	var shared stepFlags
	var source attachFlags
	cmd := &cobra.Command{
		Use:   "attach [BUNDLE] (--file FILE | -- COMMAND...)",
		Short: "Add a file or the output of a command as a surface",
		Long: `Attach keeps up to 1 MiB of text, with secrets taken out. The command runs without a shell and without
input, and is killed at --timeout.

A read that fails, hangs or is too long is recorded with its status. The bundle is then partial, and the exit
code is 3. To try again, attach under the same ID.`,
		Example: `  procwitness attach hang.json --file backup.sh --output next.json
  procwitness attach hang.json --output next.json -- journalctl -u backup -n 50
  procwitness attach --subject alert_delivery --field fingerprint=7b3c1f0e9d2a4c58 --field receiver=pager \
    --field route_generation=41 --file alerts.json --output alert.json`,
	}
	shared.register(cmd, nil, func(*incident.Draft, []string) (incident.Step, error) {
		if err := source.read(cmd); err != nil {
			return nil, err
		}
		if source.Reading == nil {
			return nil, usageError(errors.New("give --file, or a command after --"))
		}
		return source.Attach, nil
	})
	source.register(cmd, &shared)
	return cmd
}
