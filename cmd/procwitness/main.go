// Command procwitness collects, seals and serves evidence about stuck Linux processes.
//
// Each file here holds one command's flags and wiring; the work is done in the packages it imports.
package main

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/internal/redact"
	"github.com/procwitness/procwitness/internal/version"
)

// globals are the flags that every command takes.
type globals struct {
	runtimeDir string
}

func main() {
	code := run(newRoot())
	// A thread that was abandoned in the kernel can outlive exit, and would keep a pipeline waiting.
	_ = os.Stdout.Close()
	_ = os.Stderr.Close()
	os.Exit(code)
}

func newRoot() *cobra.Command {
	var g globals
	root := &cobra.Command{
		Use:           "procwitness",
		Short:         "Find out why a process is stuck, without disturbing it, and seal the evidence",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().StringVar(&g.runtimeDir, "runtime-dir", "",
		"`directory` of the leak budget (default /run/procwitness, or a private one without root)")
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
		}
		root.AddCommand(commands...)
	}
	group("On this host", triageCommand(&g), collectCommand(&g), watchCommand(&g), runCommand(&g), scanCommand(&g), leaksCommand(&g), doctorCommand(&g))
	onBundles := []*cobra.Command{showCommand(), verifyCommand(), sealCommand(), handoffCommand(), diffCommand()}
	steps := []*cobra.Command{
		hypothesisCommand(), falsifyCommand(), unknownCommand(), resolveCommand(), attachCommand(), receiptCommand(), transitionCommand(),
	}
	for _, cmd := range slices.Concat(onBundles, steps) {
		takesStored(cmd, &g, nil)
	}
	group("On bundles", append(onBundles, templateCommand(), contractCommand(), schemaCommand(), keygenCommand())...)
	group("On an incident (each command writes a new bundle)", steps...)
	group("The daemon, its clients and MCP", daemonCommand(&g), statusCommand(&g), historyCommand(&g), listCommand(&g), pullCommand(&g), mcpCommand(&g))
	root.AddCommand(&cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		_, err := fmt.Fprintln(cmd.OutOrStdout(), "procwitness version", root.Version)
		return err
	}})
	root.AddCommand(manualCommands()...)
	return root
}

// run executes the command line and returns the exit code.
func run(root *cobra.Command) int {
	// Whatever cobra refuses before a command starts is wrong usage.
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		started = err == nil
		if cmd.Name() == "run" { // which passes signals on, and needs little until its job hangs
			return err
		}
		if cmd.Name() == "daemon" { // which reloads at SIGHUP, and has limits of its own
			cmd.SetContext(untilInterrupt())
			return err
		}
		if saveThreads() {
			cmd.SetContext(untilHangup(untilInterrupt()))
		}
		tuneGC()
		return err
	}
	cmd, err := root.ExecuteC()
	if err == nil {
		return exitOK
	}
	code := exitFailed
	if exit, ok := errors.AsType[*exitError](err); ok {
		if code = exit.code; exit.err == nil {
			return code
		}
	} else if !started {
		code = exitUsage
	}
	if code == exitUsage {
		err = fmt.Errorf("%w (see '%s --help')", err, cmd.CommandPath())
	}
	fmt.Fprintln(root.ErrOrStderr(), "procwitness:", redact.Message(err.Error()))
	return code
}
