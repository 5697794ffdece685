//go:build bench

package daemon_test

import (
	"cmp"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	dl "github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

func TestHealthyLoadGivesNoEpisode(t *testing.T) {
	if !lab.Alone(t) {
		return
	}
	seconds := cmp.Or(os.Getenv("QUIET_SECONDS"), "600")
	for _, tool := range []string{"make", "cc", "pgbench", "nginx", "wrk", "java", "script", "ip", "setpriv"} {
		lab.NeedTool(t, tool)
	}
	d := dl.Start(t, "")
	// Its output goes to a file, since a pipe to this test would be a wait of its own.
	log, err := os.Create(d.Dir + "/load.log")
	dl.Must(t, err)
	defer log.Close()
	load := exec.Command("unshare", "--net", "--mount", "./load.sh", seconds)
	load.Stdout, load.Stderr = log, log
	began := time.Now()
	err = load.Run()
	out, _ := os.ReadFile(log.Name())
	if t.Logf("%s", out); err != nil {
		t.Fatal(err)
	}
	whole, all := d.Metric(`procwitness_looks_total{result="whole"`), d.Metric("procwitness_looks_total")
	t.Logf("%v looks, %v whole, read %v processes in %v", all, whole, d.Metric("procwitness_look_reads_total"), time.Since(began))
	if whole < all/2 || all < 2 {
		t.Error("the daemon was too blind for its silence to count")
	}
	if len(d.History().Episodes) > 0 {
		history, _, _ := dl.CLI(t, "history", "--remote", d.Socket)
		t.Error(strings.TrimSpace(history))
	}
}
