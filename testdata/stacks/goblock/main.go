// Command goblock blocks on standard input.
package main

import "syscall"

//go:noinline
func inner() { _, _ = syscall.Read(0, make([]byte, 1)) }

//go:noinline
func outer() { inner() }

func main() { outer() }
