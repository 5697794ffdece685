package lab

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// JavaClasses compiles a Java file for every version from 8 on, and returns the directory of its classes.
func JavaClasses(t testing.TB, source string) string {
	t.Helper()
	javac, name := NeedTool(t, "javac"), strings.TrimSuffix(filepath.Base(source), ".java")
	return build(t, name+".classes", func(out string) error {
		from, err := os.Stat(source)
		if err != nil {
			return err
		}
		if have, err := os.Stat(filepath.Join(out, name+".class")); err == nil && have.ModTime().After(from.ModTime()) {
			return nil
		}
		if err := os.MkdirAll(out, 0o755); err != nil {
			return err
		}
		return compile(javac, "--release", "8", "-d", out, source)
	})
}
