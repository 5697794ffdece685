package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/keys"
	"github.com/procwitness/procwitness/internal/textfile"
)

// pathValue is a flag that names a file. It refuses the empty string, which an unset shell variable
// gives, and which would otherwise drop a key or a contract in silence.
type pathValue struct{ path *string }

func (v pathValue) String() string { return *v.path }
func (v pathValue) Type() string   { return "string" }

func (v pathValue) Set(s string) error {
	if s == "" {
		return errors.New("the path is empty")
	}
	*v.path = s
	return nil
}

func contractFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().Var(pathValue{path}, "contract", "contract `file` (default: the built-in contract)")
}

func outputFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().VarP(pathValue{path}, "output", "o", "write to this `file` (default: standard output)")
}

// inputFlag also lets the input be the command's one argument, or a pipe.
func inputFlag(cmd *cobra.Command, path *string, what string) {
	cmd.Flags().VarP(pathValue{path}, "input", "i", "`file` with the "+what+", or - (default: standard input)")
	cmd.Args = func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) > 1 || len(args) == 1 && *path != "":
			return errors.New("give one input")
		case len(args) == 1:
			return pathValue{path}.Set(args[0])
		case *path == "" && isTerminal(os.Stdin):
			return errors.New("give the " + what + " with --input")
		case *path == "":
			*path = stdio
		}
		return nil
	}
}

// checkFormat refuses a --format that is not among those allowed.
func checkFormat(value string, allowed ...string) error {
	if slices.Contains(allowed, value) {
		return nil
	}
	return usageError(fmt.Errorf("--format is %q, and must be %s", value, strings.Join(allowed, " or ")))
}

func stdinOnce(paths ...string) error {
	if first := slices.Index(paths, stdio); first >= 0 && slices.Contains(paths[first+1:], stdio) {
		return usageError(errors.New("only one input can be standard input"))
	}
	return nil
}

// writeResult writes data to path, unless that is one of inputs.
func writeResult(path string, data []byte, inputs ...string) error {
	out, err := openOutput(path, inputs...)
	if err != nil {
		return err
	}
	defer out.Discard()
	return out.finish(data)
}

// document is one bundle of an input.
type document struct {
	name string // for messages
	data []byte
	dir  string // of its file: artifacts; for standard input, the working directory
}

// readDocuments returns the bundle in a file, or each of them if it has one a line.
func readDocuments(ctx context.Context, path string) ([]document, error) {
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = readBundles(ctx, path)
		done <- err
	}()
	select {
	case <-ctx.Done(): // a pipe can stay silent for ever
		return nil, fmt.Errorf("interrupted while reading %s", inputName(path))
	case err := <-done:
		if err != nil {
			return nil, err
		}
	}
	whole := document{inputName(path), data, filepath.Dir(path)}
	plain, _ := textfile.Decode(data) // what cannot be decoded is explained when it is parsed
	first, _, several := bytes.Cut(bytes.TrimSpace(plain), []byte("\n"))
	if !several || !isObject(first) {
		return []document{whole}, nil
	}
	var docs []document
	number := 0
	for line := range bytes.Lines(plain) {
		if number++; len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		if len(docs) == maxDocuments {
			return nil, fmt.Errorf("%s has more than %d bundles; split it", whole.name, maxDocuments)
		}
		docs = append(docs, document{fmt.Sprintf("the bundle on line %d of %s", number, whole.name), line, whole.dir})
	}
	return docs, nil
}

// maxDocuments bounds what is held for one input of JSON Lines.
const maxDocuments = 100_000

func isObject(line jsontext.Value) bool { return line.Kind() == '{' && line.IsValid() }

// verifyFlags are what a receiver demands of the bundles that it reads.
type verifyFlags struct {
	contract string
	trust    []string
	maxAge   time.Duration
}

func (f *verifyFlags) register(cmd *cobra.Command, ageOf string) {
	contractFlag(cmd, &f.contract)
	cmd.Flags().StringArrayVar(&f.trust, "trust", nil, "require the signature of a public key in this `file`; repeat it to accept several")
	durationFlag(cmd, &f.maxAge, "max-age", 0, "refuse "+ageOf+" if it finished longer ago than this `duration`")
}

// files returns what the flags read, which an output must not replace.
func (f *verifyFlags) files(inputs ...string) []string {
	return slices.Concat(inputs, f.trust, []string{f.contract})
}

func (f *verifyFlags) options(cmd *cobra.Command, inputs ...string) (opts evidence.VerifyOptions, err error) {
	if cmd.Flags().Changed("max-age") && f.maxAge <= 0 {
		return opts, usageError(errors.New("--max-age must be positive"))
	}
	if err := stdinOnce(f.files(inputs...)...); err != nil {
		return opts, err
	}
	opts.MaxAge = f.maxAge
	for _, path := range f.trust {
		found, err := keys.LoadPublic(path)
		if err != nil {
			return opts, fmt.Errorf("--trust: %w", err)
		}
		opts.Trust = append(opts.Trust, found...)
	}
	if f.contract != "" {
		opts.Contract, err = loadContract(f.contract)
	}
	return opts, err
}

func (d document) verify(opts evidence.VerifyOptions) (*evidence.Bundle, error) {
	opts.Dir = d.dir
	b, err := evidence.Verify(d.data, opts)
	if err != nil {
		return nil, fmt.Errorf("%s is not valid: %w", d.name, err)
	}
	return b, nil
}

// readVerified returns the one bundle in a file or, if the file holds a selection, its host bundle.
func readVerified(ctx context.Context, path string, opts evidence.VerifyOptions) (*evidence.Bundle, error) {
	docs, err := readDocuments(ctx, path)
	if err != nil {
		return nil, err
	}
	if !isSelection(docs) && len(docs) > 1 {
		return nil, fmt.Errorf("%s has %d bundles, one a line; choose one, as with 'sed -n 1p'", inputName(path), len(docs))
	}
	var last *evidence.Bundle
	for _, doc := range docs {
		if last, err = doc.verify(opts); err != nil {
			return nil, err
		}
	}
	return last, nil
}

// isSelection reports whether the last of several bundles names all the others as its members. It verifies nothing.
func isSelection(docs []document) bool {
	type outline struct {
		Links []evidence.Link `json:"links"`
		Seal  evidence.Seal   `json:"seal"`
	}
	var host outline
	if len(docs) < 2 || json.Unmarshal(docs[len(docs)-1].data, &host) != nil {
		return false
	}
	members := make(map[string]bool, len(host.Links))
	for _, link := range host.Links {
		members[link.Digest] = link.Relation == "member"
	}
	return !slices.ContainsFunc(docs[:len(docs)-1], func(doc document) bool {
		var member outline
		return json.Unmarshal(doc.data, &member) != nil || !members[member.Seal.Digest]
	})
}
