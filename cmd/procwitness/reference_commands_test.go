package main

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const commandsIntro = `# Commands

This page lists every command and flag. For more detail and examples, run "procwitness COMMAND --help" or read its man
page. "procwitness completion SHELL" prints a completion script. [The exit codes](statuses.md) have their own page.

- A **bundle** is given as a file, which may be a stored ".json.zst". It can also be given as "latest" or as the start of
  its ID. It is then fetched from this host's daemon, from "--remote" or from "--state-dir".
- In place of a file, "-" means standard input or standard output.
- A **duration** is written as "5" (seconds), "500ms" or "7d".
- A **time** for "--since" or "--until" is written as "02:10", "2030-01-31 14:00" or in RFC 3339. It is local unless it
  has a zone. A duration means that long ago.
- States, kinds and formats may be in upper or lower case.

In the description of a flag, the words in italics stand for its value.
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
			page.WriteString(commandFlags(cmd, takenBy))
		}
	}
	page.WriteString("\n## Shared flags\n\nEvery command takes this flag:\n\n" + strings.Join(flagLines(root), ""))
	page.WriteString("\nEach of the others is followed by the commands that take it. A few names have more than one meaning.\n\n")
	for _, line := range slices.Sorted(maps.Keys(takenBy)) {
		if commands := takenBy[line]; len(commands) > 1 {
			fmt.Fprintf(&page, "%s  - %s\n", line, strings.Join(commands, ", "))
		}
	}
	return page.String()
}

// commandFlags describes the flags that only this command has, and names its shared ones.
func commandFlags(cmd *cobra.Command, takenBy map[string][]string) string {
	var lines, shared []string
	for _, line := range flagLines(cmd) {
		if len(takenBy[line]) > 1 {
			shared = append(shared, "`"+flagInUsage.FindString(line)+"`")
		} else {
			lines = append(lines, line)
		}
	}
	if len(shared) > 0 {
		lines = append(lines, "- [Shared flags](#shared-flags): "+strings.Join(shared, ", ")+"\n")
	}
	if len(lines) == 0 {
		return ""
	}
	return "\n" + strings.Join(lines, "")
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
