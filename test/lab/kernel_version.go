package lab

import (
	"os"
	"strings"
)

// OnLinux reports whether the kernel is of a version, such as "5.10".
func OnLinux(version string) bool {
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	return strings.HasPrefix(string(release), version+".")
}
