package known

import "strings"

var rustFrames = []Row{
	{TakesLock, "Rust", "library/std/src/sys/sync/", []string{"*lock_contended*", "*read_contended*", "*write_contended*", "*once::futex::Once*"}},
	{TakesLock, "parking_lot", "src/raw_mutex.rs", []string{"*raw_mutex::RawMutex*", "*raw_rwlock::RawRwLock*"}},
	{AwaitsCondition, "Rust", "library/std/src/", []string{"*Condvar*", "*::park*"}},
	{AwaitsWork, "Rust", "library/std/src/sync/mpmc/", []string{"*::recv*"}},
}

// InRustLibrary reports whether a function is of Rust's standard library, or of a crate by which programs wait. Without
// DWARF only its name can tell.
func InRustLibrary(function string) bool {
	return Match(strings.TrimLeft(function, "<&"), "std::*", "core::*", "alloc::*", "*crossbeam_channel::*", "*parking_lot*")
}
