package main

import (
	"errors"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/internal/job"
)

// The exit codes of run that are not the job's own. They are those of timeout(1).
const (
	exitHung      = 124
	exitRunFailed = 125
	exitCannotRun = 126
	exitNotFound  = 127
	exitBySignal  = 128
)

func runCommand(g *globals) *cobra.Command {
	w := &jobReporter{globals: g}
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Run a job, and have it explain itself if it hangs",
		Long: `Run starts a command with the same input, output, terminal and signals, and exits as that does.

At --timeout or --stall it diagnoses all that the job started, prints the report to standard
error, saves the bundles, ends those processes and exits 124. With neither it ends nothing.
When it is told to stop, it reports within 2 s and passes the signal on. A proved deadlock is
reported at once. It needs no root.

Exit 124: the job was ended. 125: run itself failed. 126: the command cannot be run. 127: it was not found.`,
		Example: `  procwitness run --timeout 25m --stall 5m -- pytest -n 4
  procwitness run --stall 2m --output hang.json -- make test`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if w.output == stdio {
				return usageError(errors.New("standard output is the job's, so --output needs a file"))
			}
			if w.reportTimeout <= 0 {
				return usageError(errors.New("--report-timeout must be above 0"))
			}
			if err := w.prepare(); err != nil {
				return &exitError{exitRunFailed, err}
			}
			w.Argv, w.Examine = args, w.examine
			result, err := job.Run(w.Options)
			return w.exit(result, err)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	durationFlag(cmd, &w.Timeout, "timeout", 0, "end the job when it has run for this long")
	durationFlag(cmd, &w.Stall, "stall", 0, "end the job when it has neither computed, moved data nor printed for this long")
	durationFlag(cmd, &w.KillAfter, "kill-after", job.DefaultKillAfter, "time between SIGTERM and SIGKILL, when the job is ended")
	durationFlag(cmd, &w.reportTimeout, "report-timeout", collector.DefaultTimeout, "deadline for diagnosing the job")
	flags.StringVarP(&w.output, "output", "o", "", "save the bundles in a `file`, by default a new one in TMPDIR; a name that ends in .html gets the report")
	flags.BoolVar(&w.all, "all", false, allHelp)
	return cmd
}

// prepare finds out now that the output cannot be written, and not when the job has hung.
func (w *jobReporter) prepare() error {
	if w.output == "" {
		return nil
	}
	// Opening a FIFO would wait for its reader, and closing it would end that.
	if w.Keep, _ = os.Stat(w.output); w.Keep != nil && w.Keep.Mode()&fs.ModeNamedPipe != 0 {
		return nil
	}
	out, err := openOutput(w.output)
	if err == nil {
		out.Discard()
	}
	return err
}

func (w *jobReporter) exit(result job.Result, err error) error {
	switch _, unstarted := errors.AsType[*job.StartError](err); {
	case unstarted && errors.Is(err, fs.ErrNotExist):
		return &exitError{exitNotFound, err}
	case unstarted:
		return &exitError{exitCannotRun, err}
	case err != nil:
		return &exitError{exitRunFailed, err}
	case result.Ended:
		w.tellOfSurvivors(result.Left)
		return &exitError{code: exitHung}
	case result.Status.Signaled():
		job.DieAs(result.Status.Signal())
		return &exitError{code: exitBySignal + int(result.Status.Signal())}
	}
	return &exitError{code: result.Status.ExitStatus()}
}
