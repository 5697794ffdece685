package main

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/evidence"
)

func diffCommand() *cobra.Command {
	var demands verifyFlags
	var beforePath, afterPath, outputPath, format string
	cmd := &cobra.Command{
		Use:   "diff [BEFORE AFTER]",
		Short: "Say what changed between two sealed bundles of one subject",
		Long: `Diff verifies both bundles and reports threads that moved or did not, statuses
that changed, waits that cleared, claims added, falsified or dropped, unknowns
resolved, and whether the earlier transition got its receipt. What a partial
bundle lacks is "not observed", never "gone".

Two selections or triages are compared by root cause, so a restart in between
does not matter. Their processes are never taken for one another.

It exits with 4, and writes nothing, if the subjects differ.`,
		Example: "  procwitness diff --before current.json --after after.json --output delta.json",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 2 && beforePath+afterPath == "" {
				beforePath, afterPath, args = args[0], args[1], nil
			}
			if len(args) > 0 || beforePath == "" || afterPath == "" {
				return errors.New("give two bundles, with --before and --after")
			}
			return checkFormat(format, "json", "text")
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			opts, err := demands.options(cmd, beforePath, afterPath)
			if err != nil {
				return err
			}
			anyAge := opts
			anyAge.MaxAge = 0
			before, err := readVerified(cmd.Context(), beforePath, anyAge)
			if err != nil {
				return err
			}
			after, err := readVerified(cmd.Context(), afterPath, opts)
			if err != nil {
				return err
			}
			d, err := evidence.Compare(before, after, opts.Contract)
			if _, changed := errors.AsType[*evidence.SubjectChangedError](err); changed {
				return &exitError{exitIdentity, err}
			} else if err != nil {
				return err
			}
			result := d.JSON()
			if format == "text" {
				result = d.Text()
			}
			return writeResult(outputPath, result, slices.Concat(demands.files(beforePath, afterPath),
				artifactFiles(before, filepath.Dir(beforePath)), artifactFiles(after, filepath.Dir(afterPath)))...)
		},
	}
	demands.register(cmd, "the later bundle")
	outputFlag(cmd, &outputPath)
	cmd.Flags().Var(pathValue{&beforePath}, "before", "`file` with the earlier bundle, or -")
	cmd.Flags().Var(pathValue{&afterPath}, "after", "`file` with the later bundle, or -")
	wordFlag(cmd, &format, "format", "json", "json or text")
	return cmd
}
