package main

import (
	"os"
	"runtime"
	"runtime/debug"
)

// putOffFirstGC lets the heap grow to 24 MiB before the first garbage collection, which most commands then
// never pay for. Later ones come as usual.
func putOffFirstGC() {
	const percent = 600 // of the runtime's smallest heap, 4 MiB
	if os.Getenv("GOGC") == "" {
		runtime.AddCleanup(new(*int), func(usual int) { debug.SetGCPercent(usual) }, debug.SetGCPercent(percent))
	}
}
