package symbols

import (
	"bytes"
	"encoding/binary"

	"github.com/ulikunitz/xz/lzma"

	"github.com/procwitness/procwitness/internal/native/elffile"
)

const (
	maxMiniPacked = 4 << 20
	maxMiniPlain  = 16 << 20
	maxXZBlocks   = 16
)

var errXZ = elffile.Corrupt("bad xz stream in .gnu_debugdata")

// miniDebugInfo returns the ELF file of symbols that Fedora and its kin pack into a stripped one.
func miniDebugInfo(f *elffile.File) (*elffile.File, error) {
	s, err := f.Section(".gnu_debugdata")
	if s.Size == 0 {
		return nil, err
	}
	packed, err := s.All(maxMiniPacked)
	if err != nil {
		return nil, err
	}
	plain, err := unxz(packed)
	if err != nil {
		return nil, err
	}
	return elffile.Open(bytes.NewReader(plain), int64(len(plain)))
}

// unxz walks the xz container itself, because xz.Reader allocates whatever dictionary a block asks
// for, up to 4 GiB.
func unxz(packed []byte) (plain []byte, err error) {
	defer func() {
		if recover() != nil {
			plain, err = nil, errXZ
		}
	}()
	const streamHeader, index = 12, 0
	if len(packed) < streamHeader || !bytes.HasPrefix(packed, []byte("\xfd7zXZ\x00")) {
		return nil, errXZ
	}
	checkSize := 0
	if check := int(packed[7] & 0xf); check != 0 {
		checkSize = 4 << ((check - 1) / 3)
	}
	at := streamHeader
	for blocks := 0; at < len(packed) && blocks <= maxXZBlocks; blocks++ {
		if packed[at] == index {
			return plain, nil
		}
		end := at + (int(packed[at])+1)*4
		if end > len(packed) {
			break
		}
		dictionary, ok := xzDictionary(packed[at:end])
		if !ok {
			break
		}
		rest := bytes.NewReader(packed[end:])
		r, err := lzma.Reader2Config{DictCap: dictionary}.NewReader2(rest)
		if err != nil {
			break
		}
		block, err := elffile.Inflate(r, int64(maxMiniPlain-len(plain)))
		if err != nil {
			return nil, err
		}
		plain = append(plain, block...)
		at = (len(packed)-rest.Len()+3)&^3 + checkSize
	}
	return nil, errXZ
}

// xzDictionary returns the dictionary size for a block whose only filter is LZMA2.
func xzDictionary(header []byte) (int, bool) {
	const moreFilters, hasPackedSize, hasPlainSize, lzma2 = 0x03, 0x40, 0x80, 0x21
	flags, rest := header[1], header[2:]
	for _, field := range [...]byte{hasPackedSize, hasPlainSize} {
		if flags&field != 0 {
			_, n := binary.Uvarint(rest)
			if n <= 0 {
				return 0, false
			}
			rest = rest[n:]
		}
	}
	if flags&moreFilters != 0 || len(rest) < 3 || rest[0] != lzma2 || rest[1] != 1 {
		return 0, false
	}
	size, err := lzma.DecodeDictCap(rest[2])
	return int(min(size, maxMiniPlain)), err == nil
}
