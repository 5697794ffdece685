// Package syscalls names system calls by number. It imports nothing of procwitness.
package syscalls

import (
	"runtime"
	"strconv"
	"strings"
	"sync"
)

//go:generate sh generate.sh

var native, compat = table(amd64Names, arm64Names), table(i386Names, armNames)

func table(onAMD64, onARM64 string) func() []string {
	return sync.OnceValue(func() []string {
		if runtime.GOARCH == "arm64" {
			return strings.Fields(onARM64)
		}
		return strings.Fields(onAMD64)
	})
}

// Name returns the name of a system call of this architecture, or of its 32-bit relative. One that
// is newer than the tables is "syscall_N", and a negative number has no name.
func Name(number int, is32Bit bool) string {
	names := native
	if is32Bit {
		names = compat
	}
	switch {
	case number < 0:
		return ""
	case number < len(names()) && names()[number] != "-":
		return names()[number]
	}
	return "syscall_" + strconv.Itoa(number)
}
