package main

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/procwitness/procwitness/internal/request"
)

// durationValue is a flag that also takes 5 for seconds, and 7d.
type durationValue struct{ d *time.Duration }

func durationFlag(cmd *cobra.Command, into *time.Duration, name string, value time.Duration, usage string) {
	*into = value
	cmd.Flags().Var(durationValue{into}, name, usage)
}

func (v durationValue) Type() string { return "duration" }

func (v durationValue) String() string {
	if *v.d == 0 {
		return "0"
	}
	return v.d.String()
}

func (v durationValue) Set(s string) (err error) {
	*v.d, err = request.ParseDuration(s)
	return err
}

// wordValue is a flag that takes a word in either letter case.
type wordValue struct{ word *string }

func wordFlag(cmd *cobra.Command, into *string, name, value, usage string) {
	*into = value
	cmd.Flags().Var(wordValue{into}, name, usage)
}

func (v wordValue) Type() string   { return "string" }
func (v wordValue) String() string { return *v.word }

func (v wordValue) Set(s string) error {
	*v.word = strings.ToLower(strings.TrimSpace(s))
	return nil
}

// isPage reports whether a file is named as a web page.
func isPage(path string) bool {
	extension := strings.ToLower(filepath.Ext(path))
	return extension == ".html" || extension == ".htm"
}

// formatFor returns the --format that was given, or else the one that the name of the output asks for.
func formatFor(cmd *cobra.Command, format, outputPath string) string {
	if isPage(outputPath) && !cmd.Flags().Changed("format") {
		return "html"
	}
	return format
}

// parsePIDs reads PIDs as ps takes them and pidof prints them, or one PID/TID as a report prints it.
func parsePIDs(lists []string) (pids []int, tid int, err error) {
	words := strings.Fields(strings.ReplaceAll(strings.Join(lists, " "), ",", " "))
	if len(words) == 0 && len(lists) > 0 {
		words = []string{""}
	}
	for _, word := range words {
		process, thread, hasThread := strings.Cut(word, "/")
		pid, err := strconv.Atoi(process)
		if err != nil || pid < 1 {
			return nil, 0, fmt.Errorf("%.40q is not a PID; to choose by name use --name", word)
		}
		if pids = append(pids, pid); !hasThread {
			continue
		}
		if tid, err = strconv.Atoi(thread); err != nil || tid < 1 || len(words) > 1 {
			return nil, 0, fmt.Errorf("%.40q is not PID/TID, or is not the only one", word)
		}
	}
	return pids, tid, nil
}
