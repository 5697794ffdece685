package main

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/kernel/oom"
	"github.com/procwitness/procwitness/internal/report"
	"github.com/procwitness/procwitness/internal/request"
)

const fullCommandLinesHelp = "keep whole command lines, and remove only the known forms of secrets"

// collectionFlags are those that collect and scan share.
type collectionFlags struct {
	explain, all, check    bool
	options                collector.Options
	leakBudget             int
	json, raw              bool
	output, sign, contract string
	record                 string
	remote                 remoteFlags
	subject                subjectFlags
	follows                string
	before                 *evidence.Bundle // the bundle at follows
}

func (f *collectionFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.json, "json", false, "print the bundle instead of the report, one a line if there are several")
	flags.BoolVar(&f.all, "all", false, allHelp)
	flags.StringVarP(&f.output, "output", "o", "", "save the bundle in a `file`; a name that ends in .html gets the report")
	flags.BoolVar(&f.raw, "raw", false, "leave the bundle unsealed, so that you can edit it and then run 'seal'")
	flags.StringVar(&f.sign, "sign", "", "sign the bundle with the private key in a `file`")
	flags.StringVar(&f.contract, "contract", "", "seal under the contract in a `file` instead of the built-in one")
	durationFlag(cmd, &f.options.Timeout, "timeout", collector.DefaultTimeout, "deadline for the whole command")
	durationFlag(cmd, &f.options.SurfaceTimeout, "surface-timeout", collector.DefaultSurfaceTimeout, "how long one read may go without progress before it is given up")
	wordFlag(cmd, (*string)(&f.options.Engine), "engine", string(collector.EngineAuto), "the `engine` that reads threads: auto, ebpf or procfs")
	flags.IntVar(&f.leakBudget, "leak-budget", collector.DefaultLeakBudget, "how many `helpers` may exist on the host at once, counting those that have leaked")
	flags.BoolVar(&f.options.FullCommandLines, "full-command-lines", false, fullCommandLinesHelp)
	flags.StringVar(&f.record, "record", "", "save all that was read in a `file`, for a bug report")
	f.remote.register(cmd)
	for _, local := range []string{"raw", "contract", "leak-budget", "full-command-lines", "record"} {
		cmd.MarkFlagsMutuallyExclusive("remote", local)
	}
	cmd.MarkFlagsMutuallyExclusive("raw", "sign")
}

// run carries out a plan, here or through a daemon, and ends with the exit code of the worst bundle.
func (f *collectionFlags) run(cmd *cobra.Command, g *globals, plan request.Plan) error {
	oom.Volunteer() // package early goes only by the words of the command line
	if f.options.Timeout <= 0 || f.options.SurfaceTimeout <= 0 || f.leakBudget < 1 {
		return usageError(errors.New("--timeout, --surface-timeout and --leak-budget must be above 0"))
	}
	if f.remote.wanted() && f.sign != "" && f.before == nil {
		return usageError(errors.New("with --remote the daemon signs, so --sign goes only with --follows"))
	}
	// What the user did not choose is left to the collector, or to the daemon's config.
	if cmd.Flags().Changed("timeout") {
		plan.Timeout = f.options.Timeout
	}
	if cmd.Flags().Changed("surface-timeout") {
		plan.SurfaceTimeout = f.options.SurfaceTimeout
	}
	if cmd.Flags().Changed("engine") {
		plan.Engine = f.options.Engine
	}
	plan.FullCommandLines = f.options.FullCommandLines
	var further *follower
	if len(f.remote.hosts) > 0 {
		var err error
		if further, err = f.newFollower(cmd, plan); err != nil {
			return err
		}
	}
	out, progress := f.newWriter()
	out.selects = plan.PID == 0 && plan.Connection == "" || further != nil
	var err error
	switch {
	case f.remote.wanted() && f.before != nil:
		err = f.followRemote(cmd, plan, out)
	case f.remote.wanted():
		err = f.remote.collect(cmd.Context(), cmd, plan, out.write)
	default:
		plan.Progress = progress.doing
		err = f.runHere(cmd, g, plan, out)
	}
	if err == nil && further != nil {
		progress.doing("other hosts")
		err = further.follow(cmd.Context(), plan, out)
	}
	if errors.Is(err, collector.ErrInvalid) {
		err = usageError(err)
	}
	progress.stop()
	defer progress.erase()
	return out.finish(err)
}

// newWriter begins the output of a collection, and its line of progress.
func (f *collectionFlags) newWriter() (*bundleWriter, *progress) {
	signal.Ignore(syscall.SIGPIPE) // a closed pipe is an error, not the end of the program
	progress := startProgress(os.Stderr)
	out := &bundleWriter{check: f.check, printJSON: f.json || f.output == stdio, inputs: []string{f.sign, f.contract, f.follows}}
	out.text.Options = report.Options{Color: useColor(os.Stdout), Explain: f.explain, All: f.all}
	out.stdout = &spool{write: func(data []byte) error {
		defer progress.pause()()
		_, err := os.Stdout.Write(data)
		return err
	}}
	if f.output != stdio {
		out.path = f.output
	}
	return out, progress
}

func (f *collectionFlags) runHere(cmd *cobra.Command, g *globals, plan request.Plan, out *bundleWriter) (err error) {
	key, err := loadSigningKey(f.sign)
	if err != nil {
		return err
	}
	contract, err := loadContract(f.contract)
	if err != nil {
		return err
	}
	if f.record != "" {
		var recording bytes.Buffer
		plan.Record = &recording
		defer func() { err = errors.Join(err, writeResult(f.record, recording.Bytes())) }()
	}
	c, err := collector.New(collector.Config{RuntimeDir: g.runtimeDir, LeakBudget: f.leakBudget})
	if err != nil {
		return err
	}
	defer c.Close()
	return f.collectWith(cmd.Context(), c, plan, func(b *evidence.Bundle) (digest string, err error) {
		data, err := f.encode(b, contract, key)
		if err != nil {
			return "", errors.Join(err, out.write(b, nil))
		}
		if b.Seal != nil {
			digest = b.Seal.Digest
		}
		return digest, out.write(b, data)
	})
}

func (f *collectionFlags) encode(b *evidence.Bundle, contract *evidence.Contract, key ed25519.PrivateKey) ([]byte, error) {
	if f.raw {
		return evidence.Marshal(b)
	}
	data, err := contract.Seal(b, key)
	if err != nil {
		return nil, fmt.Errorf("cannot seal the bundle; --raw gives it unsealed: %w", err)
	}
	return data, nil
}
