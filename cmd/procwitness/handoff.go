package main

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/evidence"
)

func handoffCommand() *cobra.Command {
	var demands verifyFlags
	var input, outputPath, format, uri, asOf string
	cmd := &cobra.Command{
		Use:   "handoff [BUNDLE]",
		Short: "Summarise a sealed bundle in at most 8 KiB, for whoever acts next",
		Long: `Handoff verifies a bundle and answers seven questions: which subject, how fresh
and complete, which facts are direct, which hypotheses are open, which unknowns
block action, the one next transition, and the receipt that proves it. For a
programme it names the first edge without evidence. What does not fit is counted.`,
		Example: "  procwitness handoff --input current.json --format markdown",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkFormat(format, "json", "markdown"); err != nil {
				return err
			}
			opts, err := demands.options(cmd, input)
			if err != nil {
				return err
			}
			if asOf != "" {
				if opts.Now, err = time.Parse(time.RFC3339, asOf); err != nil {
					return usageError(fmt.Errorf("--as-of is %q, and must be a time such as 2026-01-31T09:30:00Z", asOf))
				}
			}
			b, err := readVerified(cmd.Context(), input, opts)
			if err != nil {
				return err
			}
			if uri == "" && input != stdio {
				uri = uriOf(input, cmd.Flag("remote").Value.String(), b)
			}
			h, err := evidence.NewHandoff(b, evidence.HandoffOptions{URI: uri, Contract: opts.Contract, Now: opts.Now})
			if err != nil {
				return err
			}
			result := h.JSON()
			if format == "markdown" {
				result = h.Markdown()
			}
			return writeResult(outputPath, result, demands.files(append(artifactFiles(b, filepath.Dir(input)), input)...)...)
		},
	}
	demands.register(cmd, "the bundle")
	inputFlag(cmd, &input, "sealed bundle")
	outputFlag(cmd, &outputPath)
	wordFlag(cmd, &format, "format", "json", "json or markdown")
	cmd.Flags().StringVar(&uri, "uri", "", "`URI` from which the reader can fetch the bundle (default: where the input came from)")
	cmd.Flags().StringVar(&asOf, "as-of", "", "give the bundle's age as of this RFC 3339 `time` (default: now)")
	return cmd
}

// uriOf says where a bundle that was read from input can be had again. It returns nothing for a pipe, and for a store
// without a URL. The handoff then has the bundle's URN, by which every command finds a stored one.
func uriOf(input, remote string, b *evidence.Bundle) string {
	info, err := os.Stat(input)
	if err == nil {
		path, err := filepath.EvalSymlinks(absolute(input)) // /dev/stdin means nothing to the receiver
		if err != nil || !info.Mode().IsRegular() {
			return ""
		}
		return (&url.URL{Scheme: "file", Path: path}).String()
	}
	if daemon, err := url.Parse(remote); err == nil && daemon.Scheme == "https" {
		daemon.User = nil
		return daemon.JoinPath("v1", "bundles", b.ID()).String()
	}
	return ""
}
