package golang

import (
	"os/exec"
	"strings"
	"testing"
)

func TestIsStandard(t *testing.T) {
	if tool, err := exec.LookPath("go"); err == nil {
		list, err := exec.Command(tool, "list", "std").Output()
		if err != nil {
			t.Fatal(err)
		}
		for path := range strings.FieldsSeq(string(list)) {
			if !isStandard(path + ".(*T).F") {
				t.Errorf("%s is not taken for the standard library's", path)
			}
		}
	}
	for function, want := range map[string]bool{
		"gogo": true, "slices.Sort[go.shape.[]example.com/a.T]": true,
		"main.main": false, "main.Map[sync/atomic.Int64]": false, "go.etcd.io/etcd/server.Run": false, "go%2eexample.F": false,
		"net.example.com/store.F": false, "log/store.F": false, "database.Open": false, "example.com/internal/sync.F": false,
	} {
		if got := isStandard(function); got != want {
			t.Errorf("%s: got %t", function, got)
		}
	}
}
