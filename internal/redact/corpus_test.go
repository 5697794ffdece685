package redact

import (
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"
)

func testdata(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func corpus(t testing.TB, name string) (cases []string) {
	t.Helper()
	for line := range strings.Lines(testdata(t, name)) {
		if line[0] != '#' {
			cases = append(cases, strings.TrimSuffix(line, "\n"))
		}
	}
	return cases
}

func TestCommandLinesLoseTheirSecretsAndNothingElse(t *testing.T) {
	cases := corpus(t, "commands.txt")
	for i, c := range cases {
		if title, ok := strings.CutPrefix(c, "title "); ok {
			cases[i] = title
		} else {
			cases[i] = strings.NewReplacer(" ", "¦", "␣", " ").Replace(c)
		}
	}
	checkCases(t, Arguments, cases)
}

func TestTaskNamesLoseTheirValuesAndNothingElse(t *testing.T) {
	cases := corpus(t, "threads.txt")
	checkTexts(t, TaskName, cases...)
	checkTexts(t, func(name string) string { return TaskName(TaskName(name)) }, cases...)
}

func TestAThreadMayHaveTheNameOfItsProcess(t *testing.T) {
	checkTexts(t, Name, "hunter2", "kworker/u16:12+flush-259:0", "jbd2/nvme0n1p2-8", "192.168.100.200-manager", "tmux: server", "(sd-pam)",
		"mail to «m.quill»", "«411111111111111»", "app:«tiger2024»", "«a.person@exampl»")
	checkTexts(t, func(name string) string { return ThreadName(name, func() string { return "hunter2" }) }, "hunter2", "«hunter3»", "worker-3")
}

func TestTheKernelLogLosesValuesInNamesOfThreads(t *testing.T) {
	checkTexts(t, KernelLog, "[1.0] INFO: task sftp app:«tiger2»:812 blocked for more than 120 seconds.",
		"[1.0] INFO: task kworker/u4:2:812 blocked for more than 120 seconds.", "[1.0] login «marta» invoked oom-killer: order=0",
		"[1.0] Out of memory: Killed process 1 (login «marta») total-vm:0kB", "[1.0] oom-kill:constraint=CONSTRAINT_NONE,task=login «marta»,pid=1,uid=0")
}

func TestPathsLoseTheirSecretsAndNothingElse(t *testing.T) {
	checksum := regexp.MustCompile(`\]~[0-9a-f]{2}(?:[0-9a-f]{6})?`)
	checkTexts(t, func(path string) string { return checksum.ReplaceAllString(Path(Path(path)), "]") }, corpus(t, "paths.txt")...)
}

func TestCleanedPathsCompareAsBefore(t *testing.T) {
	r, seen, kept := rand.New(rand.NewPCG(3, 1)), map[string]bool{}, 0
	const tokens = 2000
	for range tokens {
		token := drawFrom(r, lower+upper+digits, 24+r.IntN(24))
		folder := Path("/srv/" + token)
		if seen[folder] || Path("/srv/"+token+"/a.db") != folder+"/a.db" {
			t.Errorf("%s became %s", token, folder)
		}
		if seen[folder] = true; strings.Contains(folder, token) {
			kept++
		}
	}
	if kept > tokens/200 {
		t.Errorf("%d of %d tokens were kept", kept, tokens)
	}
}

func TestRandomValuesStayOutOfTaskNames(t *testing.T) {
	r := rand.New(rand.NewPCG(4, 1))
	forms := []string{"worker-%s", "worker %s", "job-7 for %s", "login bob:%s@db1", "job key=%s", "GET /a?b=%s", "query '%s'", "pool-1-thread-2 [%s]"}
	for range 20_000 {
		secret := draw(r, 10+r.IntN(30))
		if name := fmt.Sprintf(forms[r.IntN(len(forms))], secret); strings.Contains(TaskName(name), secret) {
			t.Errorf("%q became %q", name, TaskName(name))
		}
	}
}

// The passwords are plain words, so only their labels give them away.
func TestDocumentsLoseLabelledSecretsAndKeepTheRest(t *testing.T) {
	mustStay := regexp.MustCompile(`‹(.*?)›`)
	for _, c := range strings.Split(testdata(t, "configs.txt"), "\n== ")[1:] {
		name, text, _ := strings.Cut(c, "\n")
		for _, password := range []string{"tiger2024", "tigerlily", "Tiger_lily.7"} {
			for _, newline := range []string{"\n", "\r\n"} {
				input := strings.NewReplacer("§", password, "‹", "", "›", "", "\n", newline).Replace(text + "\n")
				got := Document(input)
				if strings.Contains(got, "iger") || strings.Contains(got, "lily") || strings.Count(got, newline) != strings.Count(input, newline) {
					t.Errorf("%s became:\n%s", name, got)
				}
				for _, want := range mustStay.FindAllStringSubmatch(text, -1) {
					if strings.Count(got, want[1]) < strings.Count(text, want[0]) {
						t.Errorf("%s lost %q:\n%s", name, want[1], got)
					}
				}
			}
		}
	}
}

func FuzzDocument(f *testing.F) {
	for _, c := range strings.Split(testdata(f, "configs.txt"), "\n== ") {
		f.Add(c)
	}
	f.Fuzz(func(t *testing.T, text string) {
		const secret = "zq9secretless7"
		got := Document("bindpw " + secret + "\n" + text)
		if strings.Count(got, secret) > strings.Count(text, secret) || strings.Count(got, "\n") != 1+strings.Count(text, "\n") {
			t.Errorf("got %q", got)
		}
	})
}

func FuzzNames(f *testing.F) {
	for _, c := range append(corpus(f, "threads.txt"), corpus(f, "paths.txt")...) {
		f.Add(strings.NewReplacer("«", "", "»", "").Replace(c))
	}
	f.Fuzz(func(t *testing.T, text string) {
		const secret = "Zq7xK2mW9vB4nJ6hT1cY8"
		for _, got := range []string{Name(text + " " + secret), TaskName(text + " " + secret), Path(text + "/a/" + secret)} {
			if strings.Contains(got, secret) && !strings.Contains(text, secret) {
				t.Errorf("got %q", got)
			}
		}
	})
}
