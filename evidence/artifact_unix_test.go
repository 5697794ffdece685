//go:build unix

package evidence

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestFileArtifactsStayInsideTheFolder(t *testing.T) {
	outer := t.TempDir()
	dir, content := filepath.Join(outer, "incident"), []byte("log line\n")
	in := func(name string) string { return filepath.Join(dir, name) }
	if err := errors.Join(
		os.MkdirAll(in("logs"), 0o700),
		os.WriteFile(in("logs/a b.txt"), content, 0o600),
		os.WriteFile(in("../outside"), content, 0o600),
		os.Symlink("../outside", in("out")),
		os.Symlink("logs/a b.txt", in("in")),
		os.Symlink("logs", in("folder")),
		syscall.Mkfifo(in("fifo"), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	// Every artifact states the right digest, so only its place can be what is refused.
	try := func(uri string) (sealErr, verifyErr error) {
		b := stuck(1)
		b.Surfaces[0].Artifact = &Artifact{URI: uri, Digest: digestPrefix + hexSHA256(content), Bytes: int64(len(content))}
		_, _, sealErr = BuiltinContract().SealJSON(must(Marshal(b)), SealOptions{Dir: dir})
		_, verifyErr = Verify(forge(b), VerifyOptions{Dir: dir})
		return sealErr, verifyErr
	}
	for _, uri := range []string{"file:logs/a b.txt", "file:./logs/a%20b.txt"} {
		if err := errors.Join(try(uri)); err != nil {
			t.Errorf("%s: %v", uri, err)
		}
	}
	for uri, says := range map[string]string{
		"file:../outside":              "inside the bundle's folder",
		"file:logs/../../outside":      "inside the bundle's folder",
		"file:%2e%2e/outside":          "inside the bundle's folder",
		`file:..\outside`:              "inside the bundle's folder",
		"file:" + in("../outside"):     "inside the bundle's folder",
		"file://" + in("logs/a b.txt"): "inside the bundle's folder",
		"file:":                        "inside the bundle's folder",
		"file:out":                     "symbolic link",
		"file:in":                      "symbolic link",
		"file:folder/a b.txt":          "symbolic link",
		"file:fifo":                    "not a regular file",
		"file:fifo/x":                  "not a directory",
		"file:logs":                    "not a regular file",
		"file:none":                    "no such file",
	} {
		sealErr, verifyErr := try(uri)
		for _, err := range []error{sealErr, verifyErr} {
			if v := refusedBy(t, err, "artifact.file"); !strings.Contains(v.Message, says) {
				t.Errorf("%s: %v", uri, v)
			}
		}
	}

	if err := os.WriteFile(in("logs/a b.txt"), []byte("LOG LINE\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := try("file:logs/a b.txt")
	refusedBy(t, err, "artifact.digest")
	_, err = Verify(forge(example("transfer")), VerifyOptions{})
	refusedBy(t, err, "artifact.file")
}
