package main

import (
	"cmp"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/internal/request"
)

func collectCommand(g *globals) *cobra.Command {
	var (
		shared     collectionFlags
		req        collector.Request
		chosen     pidFlags
		startTicks uint64
	)
	cmd := &cobra.Command{
		Use:   "collect [PID... | PID/TID]",
		Short: "Say why a process is stuck, and who is at fault",
		Long: `Collect reads a process without stopping, waking or signalling it, follows its wait to the root
cause, and prints a report. It always returns by its deadline, and says what it could not read.

With --alert, --pull-request or --volume it reads that subject's own servers, with your credentials, and says
which edge is missing first, and why. Each request then has 10s, and the whole 30s besides its --window.

Exit 0: the evidence is complete. 3: it is partial. 4: the process changed identity or, with --follows, is gone.`,
		Example: `  procwitness collect 812
  procwitness collect 812 --output hang.json
  procwitness collect --unit postgresql --json
  procwitness collect --alert DiskStalled --prometheus http://prometheus:9090 --alertmanager http://alertmanager:9093
  procwitness collect --pull-request acme/app#7 --edges edges.toml`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if shared.follows != "" {
				return shared.follow(cmd, g, args, req.Ptrace)
			}
			if kind, named := shared.subject.kind(cmd); named {
				return shared.collectSubject(cmd, args, kind)
			}
			if err := shared.subject.refuseStray(cmd); err != nil {
				return err
			}
			if err := chosen.apply(args, &req); err != nil {
				return usageError(err)
			}
			if cmd.Flags().Changed("tid") && req.TID < 1 {
				return usageError(errors.New("a TID is a number above 0"))
			}
			if cmd.Flags().Changed("expect-start-ticks") {
				req.ExpectStartTicks = &startTicks
			}
			if err := req.Validate(); err != nil {
				return usageError(err)
			}
			return shared.run(cmd, g, request.Plan{Request: req})
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&req.TID, "tid", 0, "collect only this `thread` of the process")
	chosen.register(cmd, &req)
	flags.StringVar(&req.Connection, "connection", "", "collect the TCP connection behind `PID:FD`, or the busiest one to ADDRESS:PORT or ADDRESS:PORT-PORT")
	flags.StringVar(&req.Peer, "peer", "", "collect the process whose connection has this `ADDRESS:PORT` at its other end")
	flags.Uint64Var(&startTicks, "expect-start-ticks", 0, "guard against a reused PID: refuse unless the process has these start `ticks`, as given in an earlier bundle")
	flags.BoolVar(&shared.explain, "explain", false, explainHelp)
	flags.BoolVar(&req.Ptrace, "ptrace", false, "briefly pause running threads to read their stacks; this gives deeper stacks, and works without perf")
	flags.Var(pathValue{&shared.follows}, "follows", "collect the subject of this `bundle` again, and say what became of its causes")
	shared.register(cmd)
	shared.registerHosts(cmd)
	shared.subject.register(cmd)
	takesStored(cmd, g, &shared.remote)
	return cmd
}

// pidFlags are the flags that take PIDs.
type pidFlags struct {
	pids []string
	tree string // a PID, or whether the one that is given otherwise is the top of a tree
}

// register adds the flags that select whole processes.
func (f *pidFlags) register(cmd *cobra.Command, req *collector.Request) {
	flags, verb := cmd.Flags(), cmd.Name()
	flags.StringVar(&req.Unit, "unit", "", verb+" every process of a systemd `unit`")
	flags.StringVar(&req.Cgroup, "cgroup", "", verb+" every process in or below a `cgroup`")
	flags.StringVar(&req.Name, "name", "", verb+" every process with exactly this `name`")
	flags.StringVar(&req.Pod, "pod", "", verb+" every process of a pod, given as `NAMESPACE/NAME`")
	flags.StringVar(&req.Container, "container", "", verb+" every process of the container with this `name or ID`")
	flags.IntVar(&req.Port, "port", 0, verb+" every process that serves a TCP or UDP `port`")
	flags.StringArrayVarP(&f.pids, "pid", "p", nil, "the same as giving these `PIDs` as arguments")
	flags.StringVar(&f.tree, "tree", "", verb+" a `PID` and all its descendants")
	flags.Lookup("tree").NoOptDefVal = "true"
}

func (f *pidFlags) apply(args []string, req *collector.Request) error {
	lists, isTree := slices.Concat(args, f.pids), f.tree != "" && f.tree != "false"
	if isTree && f.tree != "true" {
		lists = append(lists, f.tree)
	}
	pids, tid, err := parsePIDs(lists)
	pids = slices.Compact(slices.Sorted(slices.Values(pids)))
	switch {
	case err != nil:
		return err
	case tid != 0 && req.TID != 0 && tid != req.TID:
		return errors.New("PID/TID and --tid name different threads")
	case isTree && len(pids) != 1:
		return errors.New("--tree needs the one PID at the top of the tree")
	case isTree:
		req.Tree = pids[0]
	case len(pids) == 1:
		req.PID = pids[0]
	default:
		req.PIDs = pids
	}
	req.TID = cmp.Or(tid, req.TID)
	return nil
}
