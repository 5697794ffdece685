package surfaces

import (
	"slices"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/internal/kernel/kmsg"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
)

func TestMountsAreRedactedAsTheyAreRead(t *testing.T) {
	const cutShort = "38 35 0:46 / /b rw - fuse https://bob:hunt"
	got := redactMounts([]byte(mountsText + `38 35 0:46 / /c rw - fuse.x /srv/a\040b rw,pass=12` + "\n" + cutShort))
	want(t, mountsText+`38 35 0:46 / /c rw - fuse.x /srv/a\040b rw,pass=[REDACTED]`+"\n")(string(got), nil)
}

func TestTheKernelLogIsRedactedAsItIsRead(t *testing.T) {
	record := []byte("3,1,2000000,-;nfs: server https://bob:hunter2@files not responding, still trying\n")
	signs := kmsg.Count(kmsg.Parse, slices.Values([][]byte{record})).Signs
	want(t, []string{"[2.000000] nfs: server https://[REDACTED]@files not responding, still trying"})(signs[len(signs)-1].Latest, nil)
}

func TestATitleInANameIsRedactedAsItIsRead(t *testing.T) {
	stat, err := procfile.ParseStat([]byte("7 (app -k hunter2) S" + strings.Repeat(" 1", 49) + "\n"))
	want(t, "app -k [REDACTED]")(stat.Name, err)
}
