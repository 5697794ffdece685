package readers

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/internal/redact"
	"github.com/procwitness/procwitness/test/lab"
)

// A verdict takes the names of mounts from here.
func TestATokenInAMountPointIsRedacted(t *testing.T) {
	lab.NeedRoot(t, "it mounts")
	const token = "ghp_Zq7Lm2Xv9Rt4Kb8Nw3Yc6Hd1Fg5Js0PaUeIo"
	const script = `mkdir "$0" && mount -t tmpfs none "$0" && echo "{\"target\": $$}" && read -r _`
	dir := t.TempDir()
	hang := lab.Hold(t, exec.Command("unshare", "--mount", "sh", "-c", script, filepath.Join(dir, token)))
	mounts := fmt.Sprint(newRig(t).pin(hang.Target).Mounts)
	if strings.Contains(mounts, token) || !strings.Contains(mounts, dir+"/"+redact.Mark) {
		t.Errorf("the mount point is not redacted: %s", mounts)
	}
}
