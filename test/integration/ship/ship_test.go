//go:build integration

package ship_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

func TestEveryBundleArrivesOnceAndTheQueriesAnswer(t *testing.T) {
	lab.NeedRoot(t, "kernel stacks, and host names for the daemons")
	lab.NeedTool(t, "duckdb")
	server := startS3(t)
	db1, db2 := startHost(t, "db1", server), startHost(t, "db2", server)
	lockA, lockB, lockC := lab.Start(t, "flock"), lab.Start(t, "flock"), lab.Start(t, "flock")
	pipe, idle, partial := lab.Start(t, "pipe_full"), lab.Start(t, "idle"), lab.Start(t, "mmap_lock")

	firstA := db1.collect(lockA)
	idle1, idle2 := db1.collect(idle), db2.collect(idle)
	db1.await("bundles_total", 2)
	db2.await("bundles_total", 1)

	// The server goes away with uploads under way, and collections are still answered.
	firstB := db2.collect(lockB)
	server.stop(syscall.SIGTERM)
	lastA, onlyC, onlyPipe := db1.collect(lockA), db1.collect(lockC), db1.collect(pipe)
	onlyPartial, lastB := db2.collect(partial), db2.collect(lockB)
	db1.await("failures_total", 1)
	db2.await("failures_total", 1)

	// Both daemons crash during the outage, and one loses its place.
	db1.Stop(syscall.SIGKILL)
	db2.Stop(syscall.SIGKILL)
	daemonlab.Must(t, os.Remove(filepath.Join(db2.StateDir, "ship.json")))
	db1.start()
	db2.start()
	server.start()
	db1.await("bundles_total", 3)
	db2.await("bundles_total", 4)

	dir := t.TempDir()
	all := []bundle{firstA, idle1, idle2, firstB, lastA, onlyC, onlyPipe, onlyPartial, lastB}
	versions := server.syncTo(dir)
	if len(versions) != 2*len(all) {
		t.Errorf("%d objects for %d bundles: %v", len(versions), len(all), versions)
	}
	for _, b := range all {
		data, _ := os.ReadFile(filepath.Join(dir, b.key("bundles")))
		if n, rows := versions[b.key("bundles")], versions[b.key("summaries")]; n != 1 || rows != 1 || !bytes.Equal(data, b.data) {
			t.Errorf("%s has %d versions and %d rows; its bytes are the same: %t", b.key("bundles"), n, rows, bytes.Equal(data, b.data))
		}
	}

	culprit := func(b bundle) string { return b.Diagnosis.Culprits[0].Name }
	want := map[string][]answer{
		"Which hosts are stuck on the same stack, and since when?": {
			{Host: "db1", Since: firstA.at(), LastSeen: onlyC.at(), Processes: 2},
			{Host: "db2", Since: firstB.at(), LastSeen: lastB.at(), Processes: 1},
		},
		"Who is blamed most often?": {
			{CulpritName: culprit(firstA), Kind: "file_lock", Hosts: 2, Victims: 3},
			{CulpritName: culprit(onlyPipe), Kind: "pipe", Hosts: 1, Victims: 1},
			{CulpritName: culprit(onlyPartial), Kind: "fuse", Hosts: 1, Victims: 1},
		},
		"Where is the evidence incomplete?": {{Host: "db2", Bundles: 4, Partial: 1}},
	}
	const lastSeen = "Which processes were stuck when last seen, and where is the evidence?"
	for _, b := range []bundle{lastA, onlyC, onlyPipe, lastB, onlyPartial} {
		want[lastSeen] = append(want[lastSeen], answer{
			Host: b.Subject.Host, PID: b.Subject.PID, Kind: string(b.Diagnosis.Kind), LastSeen: b.at(), BundleKey: b.key("bundles"),
		})
	}
	view, queries := documentedQueries(t)
	// A view needs some file, and these hosts have no episode.
	view, _, _ = strings.Cut(view, "CREATE VIEW episodes")
	delete(queries, stuckNow)
	delete(queries, longest)
	delete(queries, acrossHosts)
	if len(queries) != len(want) {
		t.Errorf("the page has %d queries, and %d have answers here", len(queries), len(want))
	}
	for question, query := range queries {
		if got, want := sorted(ask(t, dir, view+query)), sorted(want[question]); !slices.Equal(got, want) {
			t.Errorf("%s\ngot  %+v\nwant %+v", question, got, want)
		}
	}
}

func (b bundle) key(kind string) string {
	return fmt.Sprintf("%s/date=%s/host=%s/%s.json", kind, b.StartedAt.Format(time.DateOnly), b.Subject.Host, b.ID())
}

// at is the bundle's time as DuckDB prints it.
func (b bundle) at() string { return b.StartedAt.Format("2006-01-02 15:04:05.999999-07") }

// answer holds the columns of any query that are checked.
type answer struct {
	Host        string `json:"host"`
	Since       string `json:"since"`
	LastSeen    string `json:"last_seen"`
	Processes   int    `json:"processes"`
	CulpritName string `json:"culprit_name"`
	Kind        string `json:"kind"`
	Hosts       int    `json:"hosts"`
	Victims     int    `json:"victims"`
	PID         int    `json:"pid"`
	BundleKey   string `json:"bundle_key"`
	Bundles     int    `json:"bundles"`
	Partial     int    `json:"partial"`
	Episodes    int    `json:"episodes"`
}

func sorted(answers []answer) []answer {
	return slices.SortedFunc(slices.Values(answers), func(a, b answer) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
}

// documentedQueries returns the view of docs/operating/fleet.md, and each query by its heading.
func documentedQueries(t *testing.T) (view string, queries map[string]string) {
	page, err := os.ReadFile(filepath.Join(lab.Root(), "docs", "operating", "fleet.md"))
	daemonlab.Must(t, err)
	_, rest, _ := strings.Cut(string(page), "\n## Queries\n")
	queries = map[string]string{}
	for i, section := range strings.Split(rest, "\n### ") {
		heading, _, _ := strings.Cut(section, "\n")
		sql := regexp.MustCompile("(?s)```sql\n(.*?)```").FindStringSubmatch(section)
		switch {
		case sql == nil:
			t.Fatalf("no query under %q", heading)
		case i == 0:
			view = sql[1]
		default:
			queries[heading] = sql[1]
		}
	}
	return view, queries
}

func ask(t *testing.T, dir, sql string) (answers []answer) {
	const offline = "SET autoinstall_known_extensions = false; SET autoload_known_extensions = false; SET TimeZone = 'UTC';\n"
	cmd := exec.Command(lab.NeedTool(t, "duckdb"), "-json", "-bail", "-c", offline+sql)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Env, cmd.Stderr = dir, []string{"HOME=" + dir}, &stderr
	out, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(out, &answers)
	}
	if err != nil {
		t.Fatalf("%s\n%v\n%s%s", sql, err, out, &stderr)
	}
	return answers
}
