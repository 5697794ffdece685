package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/job"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
	"github.com/procwitness/procwitness/internal/report"
	"github.com/procwitness/procwitness/internal/text"
)

// jobReporter collects and reports for run.
type jobReporter struct {
	job.Options
	globals       *globals
	output        string
	all           bool
	reportTimeout time.Duration

	firstUse sync.Once
	reported atomic.Pointer[[]string] // the deadlocks in the last report that was printed
}

// jobEvidence is one collection of a job.
type jobEvidence struct {
	pids      []int
	deadlocks []string // the IDs of the causes that are cycles
	bundles   []*evidence.Bundle
	sealed    [][]byte
	err       error
}

func (w *jobReporter) examine(ctx context.Context, pids []int, why job.Reason) job.Finding {
	w.firstUse.Do(func() {
		saveThreads()
		helper.ActAsAncestor()
		if w.output == "" {
			w.output = filepath.Join(os.TempDir(), "procwitness-"+rand.Text()[:8]+".json")
		}
	})
	e := &jobEvidence{pids: pids}
	e.err = w.collect(ctx, e, why)
	for _, b := range e.bundles {
		causes, _ := evidence.FactsOf[evidence.CausesFacts](b, observe.Causes)
		for _, cause := range causes.Causes {
			if cause.Cycle {
				e.deadlocks = append(e.deadlocks, cause.ID)
			}
		}
	}
	return job.Finding{Deadlocks: e.deadlocks, Report: func() { w.report(e, why) }}
}

func (w *jobReporter) collect(ctx context.Context, e *jobEvidence, why job.Reason) error {
	const mostPIDs = 1024 // of one request
	if len(e.pids) == 0 {
		return errors.New("none of its processes is left")
	}
	c, err := collector.New(collector.Config{RuntimeDir: w.globals.runtimeDir})
	if err != nil {
		return err
	}
	defer c.Close()
	// The machines that run jobs are busy, so a read gets more time than usual.
	request := collector.Request{PIDs: e.pids[:min(len(e.pids), mostPIDs)], Options: collector.Options{Timeout: w.reportTimeout}}
	if why.Kind == job.Told {
		request.Timeout = min(request.Timeout, job.Hurry)
	}
	request.SurfaceTimeout = request.Timeout / 3
	return c.Collect(ctx, request, func(b *evidence.Bundle) (string, error) {
		e.bundles = append(e.bundles, b)
		data, err := evidence.BuiltinContract().Seal(b, nil)
		if err != nil {
			return "", err
		}
		e.sealed = append(e.sealed, data)
		return b.Seal.Digest, nil
	})
}

func (w *jobReporter) headline(why job.Reason) string {
	switch why.Kind {
	case job.TimedOut:
		return "the job has run for " + text.Duration(w.Timeout) + ", and is ended"
	case job.Stalled:
		return "the job has done nothing for " + text.Duration(w.Stall) + ", and is ended"
	case job.Told:
		return "told to stop by " + unix.SignalName(why.Signal) + ", which is passed on to the job"
	default:
		return "the job has a deadlock, and is left running"
	}
}

// report prints and saves side by side, as either a reader or a disk may be what the job is stuck on.
func (w *jobReporter) report(e *jobEvidence, why job.Reason) {
	saved := make(chan string, 1)
	go func() { saved <- w.save(e) }()
	var reported []string
	if last := w.reported.Load(); last != nil {
		reported = *last
	}
	render := func(color bool) (string, report.Lead) {
		series := report.Series{Options: report.Options{Color: color, All: w.all, Job: true, Ended: e.pids, Reported: reported}}
		if why.Kind == job.Suspected {
			series.Ended = nil
		}
		all := "procwitness: " + w.headline(why) + "\n"
		for _, b := range e.bundles {
			all += series.Add(b)
		}
		if all += series.Rest(); e.err != nil {
			all += "It could not be diagnosed: " + redact.Message(e.err.Error()) + "\n"
		}
		return all, series.Lead
	}
	printed, lead := render(useColor(os.Stderr))
	printToStderr("\n" + printed) // the job may have left a line unfinished
	w.reported.Store(&e.deadlocks)
	if os.Getenv("GITHUB_ACTIONS") == "true" {
		plain, _ := render(false)
		tellGitHub(w.headline(why), plain, lead)
	}
	printToStderr(<-saved)
}

// save returns the line that says how it went.
func (w *jobReporter) save(e *jobEvidence) string {
	if len(e.sealed) == 0 {
		return ""
	}
	out, done := bundleWriter{path: w.output, bundles: e.sealed, stdout: &spool{}}, "For every stack: procwitness show --all "
	if isPage(w.output) { // the host's bundle leads
		last := len(e.bundles) - 1
		out.bundles, out.shown, done = nil, slices.Concat(e.bundles[last:], e.bundles[:last]), "Every stack is in "
	}
	if err := out.save(); err != nil {
		return "procwitness: " + redact.Message(err.Error()) + "\n"
	}
	return done + text.Printable(explain.Quote(w.output)) + "\n"
}

func tellGitHub(title, plain string, lead report.Lead) {
	if lead.Verdict == "" {
		lead.Verdict = title
	}
	root := os.Getenv("GITHUB_WORKSPACE")
	printToStderr(report.GitHubAnnotation("procwitness: "+title, lead, os.DirFS(root), root))
	if path := os.Getenv("GITHUB_STEP_SUMMARY"); path != "" {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
		if err == nil {
			_, err = file.WriteString(report.GitHubSummary(plain))
			err = errors.Join(err, file.Close())
		}
		if err != nil {
			printToStderr("procwitness: no step summary: " + redact.Message(err.Error()) + "\n")
		}
	}
}

func (w *jobReporter) tellOfSurvivors(pids []int) {
	if len(pids) == 0 {
		return
	}
	printed := make(chan struct{})
	go func() {
		defer close(printed)
		printToStderr(fmt.Sprintf("procwitness: SIGKILL has not ended %v, which are stuck in the kernel or belong to another user\n", pids))
	}()
	select {
	case <-printed:
	case <-time.After(time.Second):
	}
}

// printToStderr does without os.Stderr, which dies of a closed pipe, and loses text if the job has made it non-blocking.
func printToStderr(s string) {
	for data := []byte(s); len(data) > 0; {
		switch n, err := unix.Write(unix.Stderr, data); {
		case err == nil:
			data = data[n:]
		case errors.Is(err, unix.EAGAIN):
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(unix.Stderr), Events: unix.POLLOUT}}, -1)
		case !errors.Is(err, unix.EINTR):
			return
		}
	}
}
