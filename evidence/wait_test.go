package evidence

import (
	"os"
	"regexp"
	"slices"
	"testing"
)

func TestWaitKindsListsEveryKind(t *testing.T) {
	source, err := os.ReadFile("wait.go")
	declared := regexp.MustCompile(`WaitKind = "(\w+)"`).FindAllSubmatch(source, -1)
	if err != nil || len(declared) == 0 {
		t.Fatal(err)
	}
	for _, kind := range declared {
		if !slices.Contains(WaitKinds(), WaitKind(kind[1])) {
			t.Errorf("WaitKinds lacks %s, so a rule that names it would be refused", kind[1])
		}
	}
}
