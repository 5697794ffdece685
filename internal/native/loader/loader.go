// Package loader lists the objects that a process's dynamic loader has loaded, from the list that glibc and musl keep
// for debuggers (struct r_debug in link.h).
package loader

import (
	"io"

	"github.com/procwitness/procwitness/internal/native/elffile"
	"github.com/procwitness/procwitness/internal/native/memory"
)

const (
	tagDebug = 21
	// Offsets in struct r_debug, and in struct link_map.
	debugMap, debugLoaderBase, debugNext = 8, 32, 40
	mapDynamic, mapNext                  = 16, 24

	maxNamespaces, maxObjects = 16, 8192
)

// Objects returns an address within each object, as far as the list can be read. The process has added bias to the
// addresses of its executable.
func Objects(mem io.ReaderAt, exe *elffile.File, bias uint64) (addresses []uint64) {
	v := memory.NewView(mem)
	debug := findList(v, exe, bias)
	for namespaces := 0; debug != 0 && namespaces < maxNamespaces; namespaces++ {
		addresses = append(addresses, v.U64(debug+debugLoaderBase))
		for entry := v.U64(debug + debugMap); entry != 0 && len(addresses) < maxObjects; entry = v.U64(entry + mapNext) {
			addresses = append(addresses, v.U64(entry+mapDynamic))
		}
		if v.U32(debug) < 2 { // from version 2 on, dlmopen's namespaces follow
			break
		}
		debug = v.U64(debug + debugNext)
	}
	return addresses
}

func findList(v *memory.View, exe *elffile.File, bias uint64) uint64 {
	dynamic := exe.Segment(elffile.SegmentDynamic)
	if dynamic.Size == 0 {
		return 0
	}
	if debug, has := elffile.Dynamic(v.Bytes(dynamic.Addr+bias, int(min(dynamic.Size, elffile.MaxDynamic))))[tagDebug]; has {
		return debug
	}
	// The executable is the loader itself, if that was run with a program as its argument.
	const glibc, musl = "_r_debug", "_dl_debug_addr"
	symbols, _ := exe.Symbols(".dynsym", func(name []byte) bool { return string(name) == glibc || string(name) == musl })
	if list, has := symbols[glibc]; has {
		return list.Addr + bias
	}
	if pointer, has := symbols[musl]; has {
		return v.U64(pointer.Addr + bias)
	}
	return 0
}
