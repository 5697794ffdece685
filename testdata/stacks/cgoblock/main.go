// Command cgoblock blocks on standard input in C. With an argument, C calls back into Go first.
package main

// void c_wait(void);
// void c_call_back(void);
import "C"

import "os"

//export callback
func callback() { inner() }

//go:noinline
func inner() { C.c_wait() }

func main() {
	if len(os.Args) > 1 {
		C.c_call_back()
	}
	inner()
}
