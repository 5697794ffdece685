package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/subjects"
	"github.com/procwitness/procwitness/internal/subjects/volume"
)

// subjectFlags are those of collect for an alert, a pull request or a volume.
type subjectFlags struct {
	request subjects.Request
	from    subjects.Authorities
}

// authorityFlags say where the servers are. The commands collect and mcp share them.
func authorityFlags(cmd *cobra.Command, from *subjects.Authorities) {
	flags := cmd.Flags()
	flags.StringVar(&from.Prometheus, "prometheus", "", "for an alert: the `URL` of Prometheus")
	flags.StringVar(&from.Alertmanager, "alertmanager", "", "for an alert: the `URL` of Alertmanager (default: that in amtool's config)")
	flags.Var(pathValue{&from.HTTPConfig}, "http-config", "for an alert: a `file` with credentials for Prometheus and Alertmanager, in promtool's HTTP config format")
	flags.Var(pathValue{&from.EdgeMap}, "edges", "for a pull request: a `file` that maps your own edges to checks and labels")
	flags.Var(pathValue{&from.Kubeconfig}, "kubeconfig", "for a volume: the kubeconfig `file` (default: as for kubectl)")
	flags.StringVar(&from.Context, "kube-context", "", "for a volume: the `context` of the kubeconfig (default: the current one)")
	flags.StringVar(&from.API, "kube-api", "", "for a volume: the `URL` of 'kubectl proxy', in place of a kubeconfig")
	cmd.MarkFlagsMutuallyExclusive("kube-api", "kubeconfig")
	cmd.MarkFlagsMutuallyExclusive("kube-api", "kube-context")
}

func (s *subjectFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&s.request.Alert, "alert", "", "say why nobody was paged for the alert with this `name or fingerprint`")
	flags.StringVar(&s.request.Receiver, "receiver", "", "with --alert: the `receiver` that it should reach (default: all that it is routed to)")
	flags.StringVar(&s.request.PullRequest, "pull-request", "", "say why a pull request on GitHub has not merged, given as `OWNER/REPO#N`")
	flags.StringVar(&s.request.Volume, "volume", "", "say whether the rebuild of a Longhorn volume moves, given as `[NAMESPACE/]NAME`")
	durationFlag(cmd, &s.request.Window, "window", 0, "the `time` between two looks (default: 2s for an alert, 6s for a volume)")
	authorityFlags(cmd, &s.from)
}

// flagsOf returns the flags that only one kind of subject takes. The first names the subject.
func flagsOf(kind evidence.SubjectKind) []string {
	return map[evidence.SubjectKind][]string{
		evidence.SubjectAlertDelivery:       {"alert", "receiver", "prometheus", "alertmanager", "http-config", "window"},
		evidence.SubjectWorkflowTransaction: {"pull-request", "edges"},
		evidence.SubjectStorageTransfer: {
			"volume", "kubeconfig", "kube-context", "kube-api", "window", "hosts", "remote", "tls-cert", "tls-key", "tls-ca", "trust",
		},
	}[kind]
}

var subjectKinds = []evidence.SubjectKind{evidence.SubjectAlertDelivery, evidence.SubjectWorkflowTransaction, evidence.SubjectStorageTransfer}

// kind returns the kind of subject that the flags name, if they name one of these.
func (s *subjectFlags) kind(cmd *cobra.Command) (evidence.SubjectKind, bool) {
	i := slices.IndexFunc(subjectKinds, func(kind evidence.SubjectKind) bool { return cmd.Flags().Changed(flagsOf(kind)[0]) })
	if i < 0 {
		return "", false
	}
	return subjectKinds[i], true
}

// refuseStray refuses these flags in the collection of a process.
func (s *subjectFlags) refuseStray(cmd *cobra.Command) (err error) {
	var own cobra.Command
	new(subjectFlags).register(&own)
	own.Flags().VisitAll(func(flag *pflag.Flag) {
		if cmd.Flags().Changed(flag.Name) {
			err = usageError(fmt.Errorf("--%s is for an alert, a pull request or a volume", flag.Name))
		}
	})
	return err
}

// collectSubject reads an alert, a pull request or a volume, here and with the user's own credentials.
func (f *collectionFlags) collectSubject(cmd *cobra.Command, args []string, kind evidence.SubjectKind) error {
	own := flagsOf(kind)
	if own == nil {
		return fmt.Errorf("a subject of kind %.80q cannot be collected again", kind)
	}
	if f.before != nil {
		own = slices.DeleteFunc(slices.Concat(own[1:], []string{"follows", "state-dir", "remote", "tls-cert", "tls-key", "tls-ca", "trust"}),
			func(name string) bool { return name == "receiver" })
	}
	allowed := slices.Concat(own, strings.Fields("json output raw sign contract timeout surface-timeout runtime-dir"))
	stray := slices.Clone(args)
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if !slices.Contains(allowed, flag.Name) {
			stray = append(stray, "--"+flag.Name)
		}
	})
	r, from := f.subject.request, f.subject.from
	switch with := "--" + flagsOf(kind)[0]; {
	case len(stray) > 0 && f.before != nil:
		return usageError(fmt.Errorf("%.80s does not go with --follows of a bundle from %s", stray[0], with))
	case len(stray) > 0:
		return usageError(fmt.Errorf("%.80s does not go with %s", stray[0], with))
	case f.options.Timeout <= 0 || f.options.SurfaceTimeout <= 0 || cmd.Flags().Changed("window") && r.Window <= 0:
		return usageError(errors.New("--timeout, --surface-timeout and --window must be above 0"))
	}
	if r.Follows = f.before; cmd.Flags().Changed("timeout") {
		r.Timeout = f.options.Timeout
	}
	if cmd.Flags().Changed("surface-timeout") {
		r.RequestTimeout = f.options.SurfaceTimeout
	}
	key, err := loadSigningKey(f.sign)
	if err != nil {
		return err
	}
	contract, err := loadContract(f.contract)
	if err != nil {
		return err
	}
	if kind == evidence.SubjectStorageTransfer {
		if from.Daemons, err = f.nodeDaemons(cmd); err != nil {
			return err
		}
	}
	out, progress := f.newWriter()
	defer progress.erase()
	out.inputs, out.quoted = append(out.inputs, from.EdgeMap, from.HTTPConfig, from.Kubeconfig), kind == evidence.SubjectStorageTransfer
	progress.doing(strings.ReplaceAll(flagsOf(kind)[0], "-", " "))
	result, err := subjects.Collect(cmd.Context(), r, from)
	progress.stop()
	if _, wrong := errors.AsType[subjects.InvalidError](err); wrong {
		err = usageError(err)
	}
	for _, linked := range result.Linked {
		err = errors.Join(err, out.write(linked.Bundle, linked.Data))
	}
	if err == nil {
		data, sealErr := f.encode(result.Bundle, contract, key)
		err = errors.Join(sealErr, out.write(result.Bundle, data))
	}
	return out.finish(err)
}

// nodeDaemons returns the daemons of --remote and --hosts.
func (f *collectionFlags) nodeDaemons(cmd *cobra.Command) (all []volume.Daemon, err error) {
	f.remote.retries = -1 // the bundle is of use without them
	if f.remote.wanted() {
		c, err := f.remote.client(cmd)
		if err != nil {
			return nil, err
		}
		all = append(all, volume.Daemon{Name: f.remote.remote, Client: c})
	}
	if len(f.remote.hosts) == 0 {
		return all, nil
	}
	daemons, err := f.hostDaemons(cmd)
	for _, d := range daemons {
		all = append(all, volume.Daemon{Name: d.URL, Client: d.Client})
	}
	return all, err
}
