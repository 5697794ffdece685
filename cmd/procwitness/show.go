package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/report"
)

const (
	explainHelp = "also print which rule found each wait, and what was compared to see whether it moved"
	allHelp     = "also print idle threads, the runtime's own threads, and failed reads that did not affect the verdict"
)

func showCommand() *cobra.Command {
	var explain, all bool
	var demands verifyFlags
	var input, outputPath, format, servers string
	cmd := &cobra.Command{
		Use:   "show [BUNDLE]",
		Short: "Show saved bundles as a report, a web page or a profile",
		Long: `Show prints the report of a saved bundle, or of each in a file with one a line.
A sealed bundle is verified first, and nothing is shown if any is invalid. A raw
one is shown and marked as unsealed.

Formats: text for a terminal; html, one file that works offline; folded for
flame graph tools; pprof for 'go tool pprof'.`,
		Example: `  procwitness show bundle.json
  procwitness show bundle.json --format html --output report.html
  procwitness show bundle.json --debuginfod=http://localhost:8002
  procwitness scan --state all --json | procwitness show --format folded`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			format = formatFor(cmd, format, outputPath)
			if err := checkFormat(format, "text", "html", "folded", "pprof"); err != nil {
				return err
			}
			opts, err := demands.options(cmd, input)
			if err != nil {
				return err
			}
			docs, err := readDocuments(cmd.Context(), input)
			if err != nil {
				return err
			}
			var bundles []*evidence.Bundle
			inputs, size := demands.files(input), 0
			for _, doc := range docs {
				b, err := doc.showable(opts)
				if err != nil {
					return err
				}
				if b.Seal == nil && format == "folded" { // the one format with no place for the mark
					fmt.Fprintln(cmd.ErrOrStderr(), "procwitness:", doc.name, "is unsealed, and nothing in it was verified")
				}
				bundles, inputs = append(bundles, b), append(inputs, artifactFiles(b, doc.dir)...)
				size += len(doc.data)
			}
			if cmd.Flags().Changed("debuginfod") {
				if err := nameFrames(cmd, servers, bundles); err != nil {
					return err
				}
			}
			if format != "text" {
				if err := checkRepeats(bundles, size, format); err != nil {
					return fmt.Errorf("%s: %w", inputName(input), err)
				}
			}
			out, err := openOutput(outputPath, inputs...)
			if err != nil {
				return err
			}
			defer out.Discard()
			if format == "pprof" && isTerminal(out.w) {
				return usageError(errors.New("a pprof profile is binary: give --output, or redirect it"))
			}
			if err := writeReport(out, format, bundles, report.Options{Color: useColor(out.w), Explain: explain, All: all, Contract: opts.Contract}); err != nil {
				return err
			}
			return out.Commit()
		},
	}
	demands.register(cmd, "a bundle")
	inputFlag(cmd, &input, "bundle")
	outputFlag(cmd, &outputPath)
	cmd.Flags().BoolVar(&explain, "explain", false, explainHelp)
	cmd.Flags().BoolVar(&all, "all", false, allHelp)
	cmd.Flags().StringVar(&servers, "debuginfod", "", "name the ? frames by their build IDs, from the servers in DEBUGINFOD_URLS or in --debuginfod=`URL`")
	cmd.Flags().Lookup("debuginfod").NoOptDefVal = serversFromEnvironment
	wordFlag(cmd, &format, "format", "text", "text, html, folded or pprof")
	return cmd
}

// showable verifies a bundle, unless it is raw and nothing is demanded that only a seal can prove.
func (d document) showable(opts evidence.VerifyOptions) (*evidence.Bundle, error) {
	b, refusal := d.verify(opts)
	if refusal == nil || len(opts.Trust) > 0 || opts.MaxAge != 0 {
		return b, refusal
	}
	b, err := evidence.Parse(d.data)
	if err != nil || b.Seal != nil {
		return nil, refusal
	}
	b.Completeness = cmp.Or(opts.Contract, evidence.BuiltinContract()).Completeness(b)
	return b, nil
}

func writeReport(w io.Writer, format string, bundles []*evidence.Bundle, opts report.Options) error {
	switch format {
	case "html":
		return report.HTML(w, bundles, opts)
	case "folded":
		return report.Folded(w, bundles)
	case "pprof":
		return report.Pprof(w, bundles)
	}
	return report.Texts(w, bundles, opts)
}
