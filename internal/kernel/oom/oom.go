// Package oom steers the kernel's OOM killer. It imports only os, so that it can be used before other packages start.
package oom

import "os"

// Volunteer makes this process and its children the OOM killer's first choice. That takes no privilege.
func Volunteer() { _ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0) }
