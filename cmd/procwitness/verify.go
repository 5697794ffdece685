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
		Use:   "verify [BUNDLE]",
		Short: "Check that a sealed bundle is intact and keeps every rule",
		Long: `Verify checks a bundle's digest, signature, contract and artifacts, and every
rule again. It works offline and without root. A file with one bundle a line is
checked line by line.

It exits with 0 if every bundle is valid, whether complete or partial, and names
any receipt or closure that a bundle does not bear out. Anyone can seal a
bundle: only --trust proves who did.`,
		Example: "  procwitness verify --input current.json --trust team.key.pub --max-age 15m",
		RunE: func(cmd *cobra.Command, _ []string) error {
			opts, err := demands.options(cmd, slices.Concat(linked, []string{input})...)
			if err != nil {
				return err
			}
			if opts.Linked, err = readLinked(cmd.Context(), linked, opts); err != nil {
				return err
			}
			docs, err := readDocuments(cmd.Context(), input)
			if err != nil {
				return err
			}
			opts.Now = time.Now()
			var failed error
			selection := len(linked) > 0 && isSelection(docs)
			for i, doc := range docs {
				opts := opts
				if selection && i < len(docs)-1 { // the host bundle has the links
					opts.Linked = nil
				}
				b, err := doc.verify(opts)
				if err != nil {
					failed = &exitError{code: exitFailed}
				}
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
					return fmt.Errorf("cannot write the result: %w", err)
				}
			}
			return failed
		},
	}
	demands.register(cmd, "the bundle")
	inputFlag(cmd, &input, "sealed bundle")
	cmd.Flags().StringArrayVar(&linked, "linked", nil, "also verify the bundles in this `file`, and demand a link to each; repeatable")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the result, valid or not, as one line of JSON")
	return cmd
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
