package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const commandsIntro = `# Commands

"procwitness COMMAND --help" and the man pages say more, with examples, and "completion SHELL" prints a completion script.
Most commands also take [shared flags](#shared-flags). See also [the exit codes](statuses.md).

- A **bundle** is a file, which may be a stored ".json.zst". It can also be "latest" or the start of an ID, taken from
  this host's daemon, "--remote" or "--state-dir". "-" is standard input or output.
- A **duration** is "5" (seconds), "500ms" or "7d".
- A **time** for "--since" or "--until" is a duration ago, "02:10", "2030-01-31 14:00" or RFC 3339. It is local unless it
  has a zone.
- States, kinds and formats take either letter case. Below, a word in italics is the flag's value.
`

func commandsPage(*testing.T) string {
	root := newRoot()
	commands, takenBy := root.Commands(), map[string][]string{}
	for _, cmd := range commands {
		for _, line := range flagLines(cmd) {
			takenBy[line] = append(takenBy[line], "`"+cmd.Name()+"`")
		}
	}
	var page strings.Builder
	page.WriteString(strings.ReplaceAll(commandsIntro, `"`, "`"))
	for _, group := range slices.Concat(root.Groups(), []*cobra.Group{{Title: "Other"}}) {
		fmt.Fprintf(&page, "\n## %s\n", strings.TrimSuffix(group.Title, ":"))
		for _, cmd := range commands {
			if cmd.GroupID != group.ID || cmd.Hidden {
				continue
			}
			fmt.Fprintf(&page, "\n**`%s`**: %s.\n", cmd.Use, cmd.Short)
			if own := slices.DeleteFunc(flagLines(cmd), func(line string) bool { return len(takenBy[line]) > 1 }); len(own) > 0 {
				page.WriteString("\n" + strings.Join(own, ""))
			}
		}
	}
	page.WriteString("\n## Shared flags\n\nEvery command:\n\n" + strings.Join(flagLines(root), ""))
	page.WriteString(sharedFlags(takenBy))
	return page.String()
}

// sharedFlags lists each flag once, under the commands that take it. The most widely shared come first.
func sharedFlags(takenBy map[string][]string) string {
	lines := map[string][]string{}
	var headings []string
	for line, commands := range takenBy {
		if len(commands) > 1 {
			heading := strings.Join(commands, ", ")
			lines[heading], headings = append(lines[heading], line), append(headings, heading)
		}
	}
	slices.Sort(headings)
	slices.SortStableFunc(headings, func(a, b string) int { return strings.Count(b, ",") - strings.Count(a, ",") })
	var text strings.Builder
	for _, heading := range slices.Compact(headings) {
		slices.Sort(lines[heading])
		fmt.Fprintf(&text, "\n%s:\n\n%s", heading, strings.Join(lines[heading], ""))
	}
	return text.String()
}

var (
	valueInUsage = regexp.MustCompile("`([^`]*)`")
	flagInUsage  = regexp.MustCompile(`--[a-z-]+`)
)

func flagLines(cmd *cobra.Command) (lines []string) {
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		line := "- `--" + f.Name + "`"
		if f.Shorthand != "" {
			line += ", `-" + f.Shorthand + "`"
		}
		line += ": " + flagInUsage.ReplaceAllString(valueInUsage.ReplaceAllString(f.Usage, "*$1*"), "`$0`")
		if !slices.Contains([]string{"", "0", "false", "[]"}, f.DefValue) {
			line += " (default: `" + f.DefValue + "`)"
		}
		lines = append(lines, line+"\n")
	})
	return lines
}
