// Package packaging_test checks the documents that packages carry.
package packaging_test

import (
	"debug/buildinfo"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/test/lab"
)

func run(t *testing.T, script, arg string) string {
	t.Helper()
	result := lab.Run(t, exec.Command(lab.NeedTool(t, "bash"), script, arg))
	if result.Code != 0 {
		t.Fatalf("%s: exit %d: %s", script, result.Code, result.Stderr)
	}
	return result.Stdout
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

var (
	codeBlock = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan  = regexp.MustCompile("`[^`\n]*`")
	link      = regexp.MustCompile(`(?m)(?:\]\(|^\[[^]]+\]: +|(?:src|href)=")([^\s)"#]*)(?:#([^\s)"]+))?`)
	heading   = regexp.MustCompile(`(?m)^#+ (.*)`)
	notInName = regexp.MustCompile(`[^\pL\pN_ -]`)
)

// anchors names the headings of a page as Markdown viewers do.
func anchors(page string) (names []string) {
	for _, m := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		names = append(names, strings.ReplaceAll(notInName.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-"))
	}
	return names
}

func checkLinks(t *testing.T, dir, name string) (count int) {
	prose := codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(read(t, filepath.Join(dir, name)), ""), "")
	for _, m := range link.FindAllStringSubmatch(prose, -1) {
		if strings.Contains(m[1], ":") {
			continue
		}
		count++
		target, anchor := name, m[2]
		if m[1] != "" {
			target = filepath.Join(filepath.Dir(name), m[1])
		}
		path := filepath.Join(dir, target)
		if _, err := os.Stat(path); err != nil || !filepath.IsLocal(target) {
			t.Errorf("%s links to %s, which is not in the package", name, m[1])
		} else if anchor != "" && !slices.Contains(anchors(read(t, path)), anchor) {
			t.Errorf("%s links to #%s, and %s has no such heading", name, anchor, target)
		}
	}
	return count
}

func TestLinksInThePackagedDocsLeadSomewhere(t *testing.T) {
	t.Parallel()
	dir, links := t.TempDir(), 0
	run(t, "docs.sh", dir)
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(name, ".md") {
			links += checkLinks(t, dir, name)
		}
		return err
	})
	if err != nil || links == 0 {
		t.Errorf("found %d links: %v", links, err)
	}
	installed := regexp.MustCompile(`/usr/share/doc/procwitness/(\S+\.md)`)
	for _, file := range []string{"../systemd/procwitness.service", "../systemd/config.toml"} {
		for _, m := range installed.FindAllStringSubmatch(read(t, file), -1) {
			if _, err := os.Stat(filepath.Join(dir, m[1])); err != nil {
				t.Errorf("%s names %s, which is not in the package", file, m[0])
			}
		}
	}
}

// The linker's own list of modules is the oracle.
func TestEveryLinkedModuleHasItsNotice(t *testing.T) {
	t.Parallel()
	notices := run(t, "notices.sh", runtime.GOARCH)
	info, err := buildinfo.ReadFile(lab.Binary(t))
	if err != nil || len(info.Deps) == 0 {
		t.Fatal("the program lists no module:", err)
	}
	titles := []string{"The Go runtime"}
	for _, m := range info.Deps {
		titles = append(titles, m.Path+" "+m.Version+":")
	}
	for _, title := range titles {
		if !regexp.MustCompile(`(?m)^=+ ` + regexp.QuoteMeta(title) + `.*\n\s*[^=\s]`).MatchString(notices) {
			t.Errorf("there is no notice for %s", title)
		}
	}
	if strings.Contains(notices, "pgregory.net/rapid") {
		t.Error("a library that only tests use is listed")
	}
}
