package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/request"
	"github.com/procwitness/procwitness/internal/text"
)

// queryFlags select stored bundles.
type queryFlags struct {
	client.Query
	since, until string
}

func (f *queryFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.After, "after", "", "only bundles stored after this `cursor`, or after \"now\"")
	flags.StringVar(&f.since, "since", "", "only bundles stored at this `time` or later, such as 2h, 2d or 02:10")
	flags.StringVar(&f.until, "until", "", "only bundles stored by this `time`")
	flags.IntVarP(&f.PID, "pid", "p", 0, "only bundles of this `PID`")
	flags.StringVar(&f.Name, "name", "", "only bundles of processes with this `name`")
	flags.StringVar(&f.Unit, "unit", "", "only bundles of processes in this `unit`")
	flags.StringVar((*string)(&f.Kind), "kind", "", "only this `kind` of verdict, such as file_lock")
	flags.StringVar(&f.Origin, "origin", "", "only this `origin`: api, rule, rule:NAME or alert")
}

func (f *queryFlags) query() (q client.Query, err error) {
	if q = f.Query; f.PID < 0 {
		return q, usageError(errors.New("--pid cannot be negative"))
	}
	if q.Kind, err = request.ParseKind(string(f.Kind)); err != nil {
		return q, usageError(fmt.Errorf("--kind is %.40q, and must be %w", f.Kind, err))
	}
	if q.Origin, err = request.ParseOrigin(f.Origin); err != nil {
		return q, usageError(fmt.Errorf("--origin is %.40q, and must be %w", f.Origin, err))
	}
	span, err := request.ParseSpan(f.since, f.until, time.Now())
	if err != nil {
		return q, usageError(errors.New("--" + err.Error()))
	}
	q.Since, q.Until, q.Limit = span.Since, span.Until, 1000
	return q, nil
}

// suggestNames says which stored names and units are near to those of a query that selected nothing.
func suggestNames(cmd *cobra.Command, s storage, q client.Query) {
	if q.Name+q.Unit == "" {
		return
	}
	all, _ := listAll(cmd.Context(), s, client.Query{}) // it is only a hint
	var names, units []string
	for _, e := range all.Bundles {
		names, units = append(names, e.Name), append(units, strings.TrimSuffix(e.Unit, ".service"))
	}
	for given, known := range map[string][]string{q.Name: names, strings.TrimSuffix(q.Unit, ".service"): units} {
		if near := text.Near(given, known); given != "" && len(near) > 0 && !slices.Contains(known, given) {
			warn(cmd, "no stored bundle is of %s; did you mean %s?", given, strings.Join(near[:min(len(near), 5)], " or "))
		}
	}
}

// warnOfGaps says what a page cannot show.
func warnOfGaps(cmd *cobra.Command, page client.Page) {
	if page.Reset {
		warn(cmd, "the cursor is from another store, or from before a restore, so this starts from the oldest bundle")
	}
	if page.Removed > 0 {
		warn(cmd, "%d of the bundles stored after the cursor are gone: removed by retention, deleted or damaged", page.Removed)
	}
}

func listCommand(g *globals) *cobra.Command {
	var (
		remote remoteFlags
		stored *storageFlags
		filter queryFlags
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the bundles that a daemon has stored, oldest first",
		Example: `  procwitness list --since 1h --origin rule
  procwitness list --json | jq -r '.bundles[-1].id'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			q, err := filter.query()
			if err != nil {
				return err
			}
			s, err := stored.open(cmd, g)
			if err != nil {
				return err
			}
			all, err := listAll(cmd.Context(), s, q)
			if err != nil {
				return stored.explain(err)
			}
			if len(all.Bundles) == 0 {
				suggestNames(cmd, s, q)
			}
			warnOfGaps(cmd, all)
			if !asJSON {
				return printEntries(cmd.OutOrStdout(), all.Bundles)
			}
			data, err := json.Marshal(all)
			if err == nil {
				_, err = cmd.OutOrStdout().Write(append(text.SafeJSON(data), '\n'))
			}
			return err
		},
	}
	remote.registerAddress(cmd)
	stored = addStorageFlags(cmd, &remote)
	filter.register(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the listing as JSON, with whole IDs and the next cursor")
	return cmd
}

func printEntries(out io.Writer, entries []client.Entry) error {
	if len(entries) == 0 {
		_, err := fmt.Fprintln(out, "No stored bundle matches.")
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tSTORED\tORIGIN\tSUBJECT\tKIND\tEVIDENCE\tVERDICT")
	for _, e := range entries {
		origin, _, _ := strings.Cut(e.Origin, "@")
		cells := []string{
			e.ID[:min(len(e.ID), shortID)], e.StoredAt.UTC().Format(time.RFC3339), origin, subjectCell(e), cmp.Or(string(e.Kind), "-"), string(e.Completeness),
			e.Summary,
		}
		for i, cell := range cells {
			cells[i] = text.Printable(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

func subjectCell(e client.Entry) string {
	switch e.Subject.Kind {
	case evidence.SubjectProcess:
		return strconv.Itoa(e.Subject.PID) + " " + e.Name
	case evidence.SubjectThread:
		return fmt.Sprintf("%d/%d %s", e.Subject.PID, e.Subject.TID, e.Name)
	default:
		return string(e.Subject.Kind)
	}
}
