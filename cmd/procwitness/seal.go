package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/evidence"
)

func sealCommand() *cobra.Command {
	var contractPath, input, outputPath, keyPath string
	cmd := &cobra.Command{
		Use:   "seal [RAW]",
		Short: "Check a raw bundle against every rule, and seal it",
		Long: `Seal checks every rule of the contract, fills in what is derived, and writes the
sealed bundle. It also refuses a receipt or a closure that the bundle does not
support. It lists all violations at once, and then writes nothing. The same
input and key always give the same bytes.

It exits with 3 if the bundle that it wrote is partial.`,
		Example: "  procwitness seal --input current.raw.json --output current.json --sign team.key",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := stdinOnce(input, contractPath); err != nil {
				return err
			}
			contract, err := loadContract(contractPath)
			if err != nil {
				return err
			}
			key, err := loadSigningKey(keyPath)
			if err != nil {
				return err
			}
			docs, err := readDocuments(cmd.Context(), input)
			if err != nil {
				return err
			}
			var all []byte
			var partial, files []string
			for _, doc := range docs {
				b, sealed, err := contract.SealJSON(doc.data, evidence.SealOptions{Key: key, Dir: doc.dir})
				if err != nil {
					return fmt.Errorf("%s was not sealed: %w", doc.name, err)
				}
				all, files = append(all, sealed...), append(files, artifactFiles(b, doc.dir)...)
				if b.Completeness == evidence.Partial {
					partial = append(partial, doc.name)
				}
			}
			if len(all) > evidence.MaxBytes {
				return fmt.Errorf("sealed, %s would have more than the %d MiB that can be read; split it", inputName(input), evidence.MaxBytes>>20)
			}
			if err := writeResult(outputPath, all, slices.Concat(files, []string{input, contractPath, keyPath})...); err != nil {
				return err
			}
			warnOfMovedFiles(cmd, files, docs[0].dir, outputPath)
			if len(partial) > 0 {
				warn(cmd, "sealed, but partial ('procwitness handoff' says why): %s", strings.Join(partial, ", "))
				return &exitError{code: exitPartial}
			}
			return nil
		},
	}
	contractFlag(cmd, &contractPath)
	inputFlag(cmd, &input, "raw bundle")
	outputFlag(cmd, &outputPath)
	cmd.Flags().Var(pathValue{&keyPath}, "sign", "sign with the private key in this `file`")
	return cmd
}

func warnOfMovedFiles(cmd *cobra.Command, files []string, dir, output string) {
	if len(files) > 0 && output != "" && output != stdio && absolute(filepath.Dir(output)) != absolute(dir) {
		warn(cmd, "copy the file: artifacts from %s to %s, or the bundle will not verify there", dir, filepath.Dir(output))
	}
}

// artifactFiles returns the paths of a bundle's file: artifacts, which an output must not replace.
func artifactFiles(b *evidence.Bundle, dir string) []string {
	var paths []string
	for _, s := range b.Surfaces {
		if path, ok := s.Artifact.File(); ok {
			paths = append(paths, filepath.Join(dir, path))
		}
	}
	return paths
}

func absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}
