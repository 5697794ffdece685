//go:build linux

package symbols

import (
	"bytes"
	"debug/elf"
	"debug/gosym"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ulikunitz/xz"

	"github.com/procwitness/procwitness/internal/native/elffile"
	"github.com/procwitness/procwitness/test/stacks/target"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func noFile(string) (io.ReaderAt, int64, error) { return nil, 0, fs.ErrNotExist }

func moduleOf(data []byte, open OpenFunc) *Module {
	return New(must(elffile.Open(bytes.NewReader(data), int64(len(data)))), "/bin/x", open)
}

func TestEveryFunctionOfAStaticProgram(t *testing.T) {
	data := must(os.ReadFile(target.Build(t, "c-static")))
	aliases := map[uint64][]string{}
	var functions []elf.Symbol
	for _, s := range must(must(elf.NewFile(bytes.NewReader(data))).Symbols()) {
		if kind := elf.ST_TYPE(s.Info); (kind == elf.STT_FUNC || kind == elf.STT_GNU_IFUNC) && s.Size > 0 {
			aliases[s.Value], functions = append(aliases[s.Value], strings.TrimPrefix(s.Name, "__GI_")), append(functions, s)
		}
	}
	m, chosen := moduleOf(data, noFile), map[string]bool{}
	for _, s := range functions {
		name, err := m.Name(s.Value, s.Value)
		if !slices.Contains(aliases[s.Value], name) {
			t.Errorf("%#x is %q, want one of %v: %v", s.Value, name, aliases[s.Value], err)
		}
		chosen[name] = true
	}
	for _, name := range []string{"read", "open", "malloc", "free", "pthread_create"} {
		if !chosen[name] {
			t.Errorf("an alias was preferred to %s", name)
		}
	}
}

func TestNearestSymbolIsNotEnough(t *testing.T) {
	names := "\x00outer\x00nested\x00bare\x00"
	for _, passes := range []int{0, passesBeforeSort - 1} {
		tab := &table{
			functions: []function{{300, 0, 14}, {120, 10, 7}, {100, 50, 1}}, longest: 50, passes: passes,
			names: elffile.NewRegion(strings.NewReader(names), int64(len(names))),
		}
		for _, c := range []struct {
			addr, floor uint64
			want        string
		}{{99, 99, ""}, {100, 100, "outer"}, {125, 100, "nested"}, {130, 130, "outer"}, {150, 100, ""}, {400, 300, "bare"}, {400, 350, ""}} {
			if got := must(tab.name(c.addr, c.floor)); got != c.want {
				t.Errorf("after %d passes, %d from %d is %q, want %q", passes, c.addr, c.floor, got, c.want)
			}
		}
	}
}

func TestEveryGoFunction(t *testing.T) {
	data := must(os.ReadFile(target.Build(t, "go-stripped")))
	file, m := must(elf.NewFile(bytes.NewReader(data))), moduleOf(data, noFile)
	functions := must(gosym.NewTable(nil, gosym.NewLineTable(must(file.Section(".gopclntab").Data()), file.Section(".text").Addr))).Funcs
	named := 0
	for _, want := range functions {
		if got := must(m.GoFunc(want.Entry)); got != nil {
			if named++; got.Name != want.Name || got.FrameSize != 0 {
				t.Errorf("%s at %#x: got %+v", want.Name, want.Entry, got)
			}
		}
	}
	// A few entries are the linker's markers, with no frame table.
	if named < 1000 || named < len(functions)-5 {
		t.Errorf("named %d of %d functions", named, len(functions))
	}
}

func TestBuildID(t *testing.T) {
	for build, present := range map[string]bool{"c": true, "go-stripped": true, "c-no-build-id": false} {
		data, want := must(os.ReadFile(target.Build(t, build))), ""
		if note := must(elf.NewFile(bytes.NewReader(data))).Section(".note.gnu.build-id"); note != nil {
			want = hex.EncodeToString(must(note.Data())[16:])
		}
		if got := must(BuildID(bytes.NewReader(data), int64(len(data)))); got != want || (got != "") != present {
			t.Errorf("%s: got %q, want %q", build, got, want)
		}
		if build == "go-stripped" {
			data = bytes.Replace(data, []byte("GNU\x00"), []byte("XXX\x00"), 1)
			if got := must(BuildID(bytes.NewReader(data), int64(len(data)))); strings.Count(got, "/") != 3 {
				t.Errorf("without the GNU note: got %q, want Go's own ID", got)
			}
		}
	}
}

func TestDebugFileErrorComesBack(t *testing.T) {
	refused := errors.New("refused")
	m := moduleOf(must(os.ReadFile(target.Build(t, "c"))), func(string) (io.ReaderAt, int64, error) { return nil, 0, refused })
	if name, err := m.Name(1, 1); name != "" || !errors.Is(err, refused) {
		t.Errorf("got %q, %v", name, err)
	}
}

var mangled = map[string]string{
	"_ZNSt6thread4joinEv":                        "std::thread::join",
	"_ZN4shop5QueueIlE3popEi.isra.0":             "shop::Queue<long>::pop",
	"_ZN3std2io5stdio5stdin17h0123456789abcdefE": "std::io::stdio::stdin",
	"_RNvNtCs1234_7mycrate4shop4wait":            "mycrate::shop::wait",
	"_Znot mangled":                              "_Znot mangled",
	"plain":                                      "plain",
}

func TestDemangle(t *testing.T) {
	for name, want := range mangled {
		if got := readable(name); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
	// Each argument names the one before it twice.
	bomb := "_ZN1aIN1bIiiEE"
	for _, previous := range "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ" {
		bomb += strings.ReplaceAll("S0_IS#_S#_E", "#", string(previous))
	}
	if got := readable(bomb + "E1fEv"); len(got) > maxName || !strings.HasPrefix(got, "a<b<int, int>") {
		t.Errorf("got %d bytes: %.80s", len(got), got)
	}
}

func FuzzDemangle(f *testing.F) {
	for name := range mangled {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if len(name) <= maxName && len(readable(name)) > maxName {
			t.Errorf("%q grows past the limit", name)
		}
	})
}

func pack(config xz.WriterConfig, plain []byte) []byte {
	var packed bytes.Buffer
	w := must(config.NewWriter(&packed))
	must(w.Write(plain))
	must(0, w.Close())
	return packed.Bytes()
}

func TestXZ(t *testing.T) {
	plain := bytes.Repeat([]byte("a symbol table "), 1000)
	for _, config := range []xz.WriterConfig{{}, {BlockSize: 4001, CheckSum: xz.CRC32}, {CheckSum: xz.SHA256}, {NoCheckSum: true}} {
		if got, err := unxz(pack(config, plain)); !bytes.Equal(got, plain) {
			t.Errorf("%+v: got %d bytes, %v", config, len(got), err)
		}
	}
	if size, ok := xzDictionary([]byte{2, 0, 0x21, 1, 40, 0, 0, 0}); size != maxMiniPlain || !ok {
		t.Errorf("a request for a 4 GiB dictionary gets %d bytes", size)
	}
}

func FuzzXZ(f *testing.F) {
	f.Add(pack(xz.WriterConfig{DictCap: 4096, BlockSize: 100}, bytes.Repeat([]byte("symbols "), 30)))
	f.Fuzz(func(t *testing.T, packed []byte) {
		if plain, err := unxz(packed); len(plain) > maxMiniPlain || err != nil && !errors.Is(err, elffile.ErrCorrupt) {
			t.Errorf("got %d bytes, %v", len(plain), err)
		}
	})
}

func FuzzName(f *testing.F) {
	f.Add(must(os.ReadFile(target.Build(f, "c"))), uint16(0x1400))
	f.Fuzz(func(t *testing.T, data []byte, addr uint16) {
		file, err := elffile.Open(bytes.NewReader(data), int64(len(data)))
		if err != nil {
			return
		}
		m := New(file, "/bin/x", func(path string) (io.ReaderAt, int64, error) {
			if !strings.HasPrefix(path, "/bin/") && !strings.HasPrefix(path, debugRoot+"/") || strings.Contains(path, "/../") {
				t.Errorf("asked for %q", path)
			}
			return bytes.NewReader(data), int64(len(data)), nil
		})
		if name, err := m.Name(uint64(addr), 0); len(name) > maxName || err != nil {
			t.Errorf("got %d bytes, %v", len(name), err)
		}
	})
}

func FuzzGoTable(f *testing.F) {
	// One function of 64 bytes, named main.f, that moves the stack pointer by 16.
	seed := []byte{0xf1, 0xff, 0xff, 0xff, 0, 0, 1, 8}
	for _, word := range []uint64{1, 0, 0, 72, 0, 0, 80, 88} {
		seed = le.AppendUint64(seed, word)
	}
	seed = append(seed, "main.f\x00\x00"+"\x00\x02\x04\x20\x3c\x00\x00\x00"...)
	for _, word := range []uint32{0, 16, 64, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0} {
		seed = le.AppendUint32(seed, word)
	}
	lookup := func(data []byte, pc uint64) (*GoFunc, error) {
		table, err := parseGoTable(elffile.NewRegion(bytes.NewReader(data), int64(len(data))))
		if table == nil {
			return nil, err
		}
		return table.lookup(pc)
	}
	if fn, err := lookup(seed, 10); fn == nil || *fn != (GoFunc{Name: "main.f", FrameSize: 16}) {
		f.Fatalf("the seed gives %+v, %v", fn, err)
	}
	f.Add(seed, uint64(10))
	f.Fuzz(func(t *testing.T, data []byte, pc uint64) {
		if _, err := lookup(data, pc); err != nil && !errors.Is(err, elffile.ErrCorrupt) {
			t.Error(err)
		}
	})
}
