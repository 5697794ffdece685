package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/evidence"
)

func verifyCommand() *cobra.Command {
	var demands verifyFlags
	var input string
	var linked []string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "verify [BUNDLE...]",
		Short: "Check that a sealed bundle is intact and follows every rule",
		Long: `Verify checks a bundle's digest, signature, contract and artifacts, and every
rule again. It works offline and without root. A file with one bundle a line is
checked line by line.

It exits with 0 if every bundle is valid, whether complete or partial, and names
any receipt or closure that a bundle does not support. Anyone can seal a
bundle: only --trust proves who did.`,
		Example: "  procwitness verify --input current.json --trust team.key.pub --max-age 15m",
		RunE: func(cmd *cobra.Command, args []string) error {
			inputs := append([]string{input}, args[min(len(args), 1):]...)
			opts, err := demands.options(cmd, slices.Concat(linked, inputs)...)
			if err != nil {
				return err
			}
			if opts.Linked, err = readLinked(cmd.Context(), linked, opts); err != nil {
				return err
			}
			var failed error
			for _, path := range inputs {
				valid, err := verifyFile(cmd, path, opts, asJSON)
				if err != nil && len(inputs) == 1 {
					return err
				} else if err != nil { // the others are still of interest
					warn(cmd, "%v", err)
				}
				if !valid {
					failed = &exitError{code: exitFailed}
				}
			}
			return failed
		},
	}
	demands.register(cmd, "the bundle")
	inputFlag(cmd, &input, "sealed bundle")
	takesOne := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error { return takesOne(cmd, args[:min(len(args), 1)]) }
	cmd.Flags().StringArrayVar(&linked, "linked", nil, "also verify the bundles in this `file`, and require a link to each; repeatable")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the result, valid or not, as one line of JSON")
	return cmd
}

// verifyFile prints the result for each bundle of an input, and reports whether all are valid.
func verifyFile(cmd *cobra.Command, path string, opts evidence.VerifyOptions, asJSON bool) (valid bool, err error) {
	docs, err := readDocuments(cmd.Context(), path)
	if err != nil {
		return false, err
	}
	valid, opts.Now = true, time.Now()
	selection := len(opts.Linked) > 0 && isSelection(docs)
	for i, doc := range docs {
		opts := opts
		if selection && i < len(docs)-1 { // the host bundle has the links
			opts.Linked = nil
		}
		b, err := doc.verify(opts)
		valid = valid && err == nil
		switch v := evidence.NewVerification(b, err, opts); {
		case asJSON:
			_, err = cmd.OutOrStdout().Write(v.JSON())
		case err != nil:
			_, err = fmt.Fprintln(cmd.ErrOrStderr(), "procwitness:", err)
		default:
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "valid %s\n  %s\n  %s, finished %s (%v ago), %s\n%s", v.Digest, v.Subject,
				v.Completeness, v.FinishedAt.Format(time.RFC3339), opts.Now.Sub(v.FinishedAt).Round(time.Second), signer(v), contradictions(v))
		}
		if err != nil {
			return false, fmt.Errorf("cannot write the result: %w", err)
		}
	}
	return valid, nil
}

func readLinked(ctx context.Context, paths []string, opts evidence.VerifyOptions) ([]*evidence.Bundle, error) {
	var all []*evidence.Bundle
	for _, path := range paths {
		docs, err := readDocuments(ctx, path)
		if err != nil {
			return nil, err
		}
		selection := isSelection(docs)
		for i, doc := range docs {
			b, err := doc.verify(opts)
			if err != nil {
				return nil, err
			}
			if !selection || i == len(docs)-1 { // a link to a selection is one to its host bundle
				all = append(all, b)
			}
		}
	}
	return all, nil
}

func contradictions(v *evidence.Verification) string {
	if len(v.Contradictions) == 0 {
		return ""
	}
	var out strings.Builder
	out.WriteString("  it contradicts itself, so it proves no transition:\n")
	for _, c := range v.Contradictions {
		fmt.Fprintf(&out, "    %s: %s [%s]\n", c.Pointer, c.Message, c.Rule)
	}
	return out.String()
}

func signer(v *evidence.Verification) string {
	switch {
	case v.Trusted:
		return "signed by a trusted key"
	case v.Signed:
		return "signed by a key that was not checked (see --trust)"
	}
	return "unsigned"
}
