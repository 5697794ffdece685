package lab

import (
	"os"
	"testing"
)

// NeedVM skips a test that changes the whole host, unless that host is the guest of `make test-vm`.
func NeedVM(t testing.TB) {
	t.Helper()
	if os.Getenv("PROCWITNESS_TEST_VM") == "" {
		Skip(t, "changes the whole host, so it runs only under make test-vm")
	}
}

// SetKernel writes a setting of the guest's kernel, and puts the old value back after the test.
func SetKernel(t testing.TB, path, value string) {
	t.Helper()
	NeedVM(t)
	before, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(value), 0); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := os.WriteFile(path, before, 0); err != nil {
			t.Error(err)
		}
	})
}
