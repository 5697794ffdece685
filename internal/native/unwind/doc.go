// Package unwind turns a thread's registers and a copy of its stack into named frames.
//
// The first source that covers an address is used: the kernel's signal frame, .eh_frame, Go's pclntab, .debug_frame,
// and last the frame pointer. That is a guess, as a function that keeps none can hide its caller. So is the search that
// replaces a register which /proc does not show; TestScanAccuracy (-tags bench) measures it against true stacks.
//
// It opens nothing and makes no system call: registers, memory and files are handed to it, and all
// three are untrusted. It may import evidence, internal/native/elffile and internal/native/symbols.
package unwind
