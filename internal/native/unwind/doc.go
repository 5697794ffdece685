// Package unwind turns a thread's registers and a copy of its stack into named frames.
//
// It opens nothing and makes no system call: registers, memory and files are handed to it, and all
// three are untrusted. It may import evidence, internal/native/elffile and internal/native/symbols.
package unwind
