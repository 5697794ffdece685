package report_test

import (
	"os"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/test/lab"
)

// browse returns a page's body as Chromium has it once its script has run.
func browse(t *testing.T, address string) string {
	t.Helper()
	argv := []string{
		lab.NeedTool(t, "chromium"), "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND", "--user-data-dir=" + t.TempDir(),
		"--enable-logging=stderr", "--dump-dom", "file://" + address,
	}
	if os.Geteuid() == 0 {
		argv = append(argv, "--no-sandbox") // it will not start as root otherwise
	}
	r := run(t, "", argv...)
	_, body, found := strings.Cut(r.stdout, "<body>")
	// A script error and a breach of the policy both go to the console.
	if r.code != 0 || !found || strings.Contains(r.stderr, ":CONSOLE") {
		t.Fatalf("chromium: %+v", r)
	}
	body, _, _ = strings.Cut(body, "<script>")
	return body
}

func TestThePageSearchesInABrowser(t *testing.T) {
	page := saved(t, collect(t, lab.Start(t, "chain").Target, "--json"), "html")
	body := browse(t, page+"#search=LAB_INNER+flock")
	wantMatch(t, body, "Found 1 group with 1 thread", `<li class="hit">lab_inner`, `class="related" hidden`, `(?s)class="card culprit".*?fuse-server`)
	wantMatch(t, browse(t, page+"#search=nowhere"), "Found 0 groups")
}

func TestAHostileNameMakesNoElementInABrowser(t *testing.T) {
	body := browse(t, saved(t, collect(t, startHostile(t), "--json"), "html"))
	if wantMatch(t, body, "<h1>.*&lt;img&gt;", "<footer>"); strings.Contains(body, "<img") {
		t.Errorf("the name became markup:\n%s", body)
	}
}
