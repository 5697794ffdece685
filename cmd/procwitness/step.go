package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/incident"
)

// stepFlags are those of every command that takes a bundle and gives the next one.
type stepFlags struct {
	demands             verifyFlags
	input, output, sign string
	subject, programme  string
	fields              []string
	// reads holds the other files that the command reads.
	reads []string
}

// stepBuilder makes a step from the command's own arguments, which come after the bundle.
type stepBuilder func(d *incident.Draft, words []string) (incident.Step, error)

// register gives cmd the flags, and has it take the bundle and then as many words as it has names for.
func (f *stepFlags) register(cmd *cobra.Command, names []string, build stepBuilder) {
	flags := cmd.Flags()
	f.demands.register(cmd, "the bundle")
	outputFlag(cmd, &f.output)
	flags.VarP(pathValue{&f.input}, "input", "i", "`file` with the bundle, or - (default: standard input)")
	flags.Var(pathValue{&f.sign}, "sign", "sign the new bundle with the private key in this `file`")
	flags.StringVar(&f.subject, "subject", "", "read no bundle, and start a new one for a subject of this `kind`")
	flags.StringArrayVar(&f.fields, "field", nil, "with --subject: one of its identity fields, as `NAME=VALUE`; repeatable")
	flags.StringVar(&f.programme, "programme", "", "with --subject: `name` of the programme to follow (default: the first one for that kind)")
	var words []string
	cmd.Args = func(cmd *cobra.Command, args []string) (err error) {
		if dash := cmd.ArgsLenAtDash(); dash >= 0 && flags.Lookup("file") != nil {
			args = args[:dash]
		}
		words, err = f.takeBundle(args, names)
		return err
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return f.run(cmd, words, build) }
}

func (f *stepFlags) takeBundle(args, names []string) (words []string, err error) {
	usage := errors.New("give " + strings.Join(append([]string{"a bundle"}, names...), " and "))
	switch {
	case len(args) == len(names)+1 && f.input+f.subject == "":
		err, args = pathValue{&f.input}.Set(args[0]), args[1:]
	case len(args) != len(names):
		return nil, usage
	}
	switch {
	case f.subject != "" && f.input != "":
		return nil, errors.New("give a bundle or --subject, not both")
	case f.subject == "" && (f.programme != "" || len(f.fields) > 0):
		return nil, errors.New("--field and --programme go with --subject")
	case f.subject+f.input == "" && isTerminal(os.Stdin):
		return nil, usage
	case f.subject+f.input == "":
		f.input = stdio
	}
	if f.output == "" && isTerminal(os.Stdout) {
		return nil, errors.New("say where the new bundle goes, with --output")
	}
	return args, err
}

func (f *stepFlags) run(cmd *cobra.Command, words []string, build stepBuilder) error {
	opts, err := f.demands.options(cmd, append(f.reads, f.input)...)
	if err != nil {
		return err
	}
	key, err := loadSigningKey(f.sign)
	if err != nil {
		return err
	}
	draft, earlier, err := f.open(cmd, opts)
	if err != nil {
		return err
	}
	// The output is opened first, so that no command is run for a bundle that has nowhere to go.
	dir := filepath.Dir(f.input)
	files := artifactFiles(earlier, dir)
	out, err := openOutput(f.output, f.demands.files(slices.Concat(files, f.reads, []string{f.input, f.sign})...)...)
	if err != nil {
		return err
	}
	defer out.Discard()
	step, err := build(draft, words)
	if err != nil {
		return err
	}
	next, err := draft.Take(step, key, dir)
	if err != nil {
		return err
	}
	if err := out.finish(next.Data); err != nil {
		return err
	}
	if t := next.Bundle.Transition; t.SuccessReceipt != "follow_up_bundle" { // which no bundle holds itself
		next.Did += fmt.Sprintf("; %s is %s", t.Name, next.Proof)
	}
	warn(cmd, "%s", next.Did)
	if earlier.Seal != nil && earlier.Seal.Signature != nil && key == nil {
		warn(cmd, "the earlier bundle was signed, and this one is not: see --sign")
	}
	warnOfMovedFiles(cmd, files, dir, f.output)
	if attach, ok := step.(incident.Attach); ok && !attach.Whole(next.Bundle) {
		return &exitError{code: exitPartial}
	}
	return nil
}

// open returns the draft and the bundle that it comes from, which is empty for a new subject.
func (f *stepFlags) open(cmd *cobra.Command, opts evidence.VerifyOptions) (*incident.Draft, *evidence.Bundle, error) {
	if f.subject == "" {
		earlier, err := readVerified(cmd.Context(), f.input, opts)
		if err != nil {
			return nil, nil, err
		}
		return incident.Amend(earlier, opts.Contract), earlier, nil
	}
	fields := map[string]string{}
	for _, field := range f.fields {
		name, value, ok := strings.Cut(field, "=")
		if _, twice := fields[name]; !ok || twice {
			return nil, nil, usageError(fmt.Errorf("--field is %.80q, and must be NAME=VALUE, with each name once", field))
		}
		fields[name] = value
	}
	draft, err := incident.Start(f.subject, fields, f.programme, opts.Contract)
	if err != nil {
		return nil, nil, usageError(err)
	}
	return draft, new(evidence.Bundle), nil
}

func evidenceFlag(cmd *cobra.Command, surfaces *[]string) {
	cmd.Flags().StringSliceVar(surfaces, "evidence", nil, "`ID` of a surface that is the evidence; repeatable")
}

func requireFlags(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		_ = cmd.MarkFlagRequired(name) // it fails only for a flag that is not there
	}
}
