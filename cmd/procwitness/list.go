package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/text"
)

// queryFlags select stored bundles.
type queryFlags struct {
	client.Query
	since time.Duration
}

func (f *queryFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.After, "after", "", "only bundles stored after this `cursor`, or after \"now\"")
	flags.DurationVar(&f.since, "since", 0, "only bundles stored within this `duration`, such as 2h")
	flags.IntVar(&f.PID, "pid", 0, "only bundles of this `PID`")
	flags.StringVar(&f.Name, "name", "", "only bundles of processes with this `name`")
	flags.StringVar(&f.Unit, "unit", "", "only bundles of processes in this `unit`")
	flags.StringVar((*string)(&f.Kind), "kind", "", "only this `kind` of diagnosis, such as file_lock")
	flags.StringVar(&f.Origin, "origin", "", "only this `origin`: api, rule, rule:NAME or alert")
}

func (f *queryFlags) query() (client.Query, error) {
	if f.since < 0 || f.PID < 0 {
		return client.Query{}, usageError(errors.New("--since and --pid cannot be negative"))
	}
	q := f.Query
	if q.Limit = 1000; f.since > 0 {
		q.Since = time.Now().Add(-f.since)
	}
	return q, nil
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
			c, err := remote.orLocal(g).client(cmd)
			if err != nil {
				return err
			}
			all := client.Page{More: true}
			for all.More {
				page, err := c.List(cmd.Context(), q)
				if err != nil {
					return err
				}
				all = client.Page{
					Bundles: append(all.Bundles, page.Bundles...), Next: page.Next, More: page.More && page.Next != q.After,
					Removed: all.Removed + page.Removed, Reset: all.Reset || page.Reset,
				}
				q.After = page.Next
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
	fmt.Fprintln(table, "ID\tSTORED\tORIGIN\tSUBJECT\tKIND\tEVIDENCE")
	for _, e := range entries {
		origin, _, _ := strings.Cut(e.Origin, "@")
		cells := []string{
			e.ID[:min(len(e.ID), shortID)], e.StoredAt.UTC().Format(time.RFC3339), origin, subjectCell(e), cmp.Or(string(e.Kind), "-"), string(e.Completeness),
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
