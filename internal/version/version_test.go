package version

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/procwitness/procwitness/test/lab"
)

// The script makes a module of this package alone, as the whole program would take long to build.
const script = `
commit() { git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm "$1" --allow-empty; }
program() {
	printf 'package main\nimport "%s/name"\nfunc main() { println(name.String()) }\n' "$MODULE" >main.go
}
mkdir -p ours/internal/version ours/name other
cp "$SOURCE" ours/internal/version/
cd ours
go mod init "$MODULE" 2>/dev/null
printf 'package name\nimport "%s/internal/version"\nvar String = version.String\n' "$MODULE" >name/name.go
program
commit first
git tag v1.2.3
go install . && "$GOBIN/procwitness"
commit second
go install . && "$GOBIN/procwitness"

cd ../other
go mod init example.com/other 2>/dev/null
go mod edit -require "$MODULE@v1.2.3" -replace "$MODULE=../ours"
program
commit first
git tag v0.9.9
go install . && "$GOBIN/other"
`

func TestGoInstallReportsOurVersionAndNoOther(t *testing.T) {
	t.Parallel()
	lab.NeedTool(t, "git")
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = t.TempDir()
	cmd.Env = append(os.Environ(), "MODULE="+module, "GOBIN="+t.TempDir(), "GOFLAGS=-buildvcs=true",
		"GIT_CONFIG_GLOBAL="+os.DevNull, "SOURCE="+filepath.Join(lab.Root(), "internal", "version", "version.go"))
	out, err := cmd.CombinedOutput()
	if want := `^1\.2\.3\n1\.2\.4-0\.\d{14}-[0-9a-f]{12}\ndevel\n$`; err != nil || !regexp.MustCompile(want).Match(out) {
		t.Errorf("at a tag, after it, and as another program's library: %v\n%s", err, out)
	}
}
