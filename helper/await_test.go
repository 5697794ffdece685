package helper

import "testing"

func TestAwaitWithoutADescriptor(t *testing.T) {
	asked := 0
	await(-1, func() bool {
		asked++
		return asked == 3
	})
	if asked != 3 {
		t.Errorf("it returned after asking %d times", asked)
	}
}
