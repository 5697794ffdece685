//go:build integration

package ship_test

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

// The headings of the queries on episodes.
const (
	stuckNow = "What is stuck now, since when, and where is the evidence?"
	longest  = "Who has kept others waiting the longest?"
)

func TestEpisodesArriveAfterAnOutageAndTheQueriesAnswer(t *testing.T) {
	lab.NeedTool(t, "duckdb")
	if !lab.Alone(t) {
		return
	}
	server := startS3(t)
	db1 := startHostWith(t, "db1", server, "[episodes]\ninterval = '500ms'\nfor = '1s'\n")
	stays, goes := lab.Start(t, "flock"), lab.Start(t, "pipe_full")
	await := func(hang *lab.Hang, open bool) (found evidence.Episode) {
		lab.Eventually(t, fmt.Sprint(hang.Scenario, " is captured, and open: ", open), func() bool {
			return slices.ContainsFunc(db1.History().Episodes, func(e evidence.Episode) bool {
				found = e
				return e.Waiters[0].PID == hang.Target && len(e.Bundles) == 1 && e.Open == open
			})
		})
		return found
	}
	lock := await(stays, true)
	await(goes, true)
	db1.await("bundles_total", 2)
	db1.await("episodes_total", 2)
	server.stop(syscall.SIGTERM)
	goes.Release()
	pipe := await(goes, false)
	db1.Stop(syscall.SIGKILL)
	db1.start()
	server.start()

	sealed, err := db1.Client.Pull(t.Context(), lock.Bundles[0])
	daemonlab.Must(t, err)
	dir := t.TempDir()
	view, queries := documentedQueries(t)
	want := []answer{{
		Host: "db1", Kind: "file_lock", Since: lock.BeganAt.Format("2006-01-02 15:04:05.999999-07"),
		BundleKey: bundle{Bundle: sealed.Bundle}.key("bundles"),
	}}
	db1.await("episodes_total", 1)
	lab.Eventually(t, fmt.Sprintf("the query gives %+v", want), func() bool {
		server.syncTo(dir)
		return slices.Equal(ask(t, dir, view+queries[stuckNow]), want)
	})
	want = []answer{
		{CulpritName: lock.Culprits[0].Name, Kind: "file_lock", Episodes: 1, Hosts: 1},
		{CulpritName: pipe.Culprits[0].Name, Kind: "pipe", Episodes: 1, Hosts: 1},
	}
	// As it starts, the S3 server keeps trying to reach a part of itself, which is an episode too.
	ofServer := func(row answer) bool { return row.Kind == string(evidence.KindRetry) }
	if got := slices.DeleteFunc(ask(t, dir, view+queries[longest]), ofServer); !slices.Equal(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}
