// Package protocol tests the evidence commands of the built program, and the docs that show them.
package protocol

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/procwitness/procwitness/test/lab"
)

func pathWithProduct(t *testing.T) string {
	return filepath.Dir(lab.Binary(t)) + string(filepath.ListSeparator) + os.Getenv("PATH")
}

func TestScripts(t *testing.T) {
	path := pathWithProduct(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", path)
			return os.CopyFS(env.WorkDir, os.DirFS(filepath.Join(lab.Root(), "testdata", "evidence")))
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// exits CODE COMMAND... demands that exit code.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				code, err := 0, ts.Exec(args[1], args[2:]...)
				if exit, ok := errors.AsType[*exec.ExitError](err); ok {
					code, err = exit.ExitCode(), nil
				}
				if ts.Check(err); strconv.Itoa(code) != args[0] {
					ts.Fatalf("exit %d", code)
				}
			},
			// edit FROM TO OLD NEW copies a file with OLD replaced.
			"edit": func(ts *testscript.TestScript, _ bool, args []string) {
				content := ts.ReadFile(args[0])
				if !strings.Contains(content, args[2]) {
					ts.Fatalf("%s has no %q", args[0], args[2])
				}
				ts.Check(os.WriteFile(ts.MkAbs(args[1]), []byte(strings.ReplaceAll(content, args[2], args[3])), 0o600))
			},
		},
	})
}
