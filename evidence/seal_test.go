package evidence

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/procwitness/procwitness/internal/keys"
	"github.com/procwitness/procwitness/internal/text"
)

func TestSameInputGivesSameBytes(t *testing.T) {
	c, opts := BuiltinContract(), SealOptions{Key: testKey(1)}
	want := must(c.Seal(stuck(20), opts.Key))
	if bytes.IndexByte(want, '\n') != len(want)-1 {
		t.Error("not one line")
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range 20 {
		_, got, err := c.SealJSON(respell(random, tree(must(Marshal(stuck(20))))), opts)
		if err != nil || !bytes.Equal(got, want) {
			t.Fatalf("%v\n%s\n%s", err, got, want)
		}
	}
}

func tree(doc []byte) (root any) {
	if err := json.Unmarshal(doc, &root); err != nil {
		panic(err)
	}
	return root
}

// respell writes the same value with other whitespace, key order, escapes and spelling of fractions.
func respell(random *rand.Rand, value any) []byte {
	space := func() string { return []string{"", " ", "\n", "\t", "\r\n  "}[random.IntN(5)] }
	var parts [][]byte
	switch v := value.(type) {
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(v)) {
			parts = append(parts, fmt.Appendf(nil, "%s%s:%s%s", space(), respell(random, name), space(), respell(random, v[name])))
		}
		random.Shuffle(len(parts), func(i, j int) { parts[i], parts[j] = parts[j], parts[i] })
		return fmt.Appendf(nil, "{%s%s}", bytes.Join(parts, []byte(",")), space())
	case []any:
		for _, element := range v {
			parts = append(parts, append(respell(random, element), space()...))
		}
		return fmt.Appendf(nil, "[%s%s]", space(), bytes.Join(parts, []byte(",")))
	case string:
		if quoted := must(json.Marshal(v)); random.IntN(4) == 0 {
			return bytes.ReplaceAll(bytes.ReplaceAll(quoted, []byte("/"), []byte(`\/`)), []byte("k"), []byte(`\u006B`))
		}
	case float64:
		if v != float64(int64(v)) {
			return fmt.Appendf(nil, "%.17e", v)
		}
	}
	return must(json.Marshal(value))
}

// alterations returns values that differ from v, as little as can be and in type.
func alterations(random *rand.Rand, v any) []any {
	switch v := v.(type) {
	case string:
		flipped := []rune(v + "x")
		flipped[random.IntN(max(len(flipped)-1, 1))] ^= 1
		return []any{nil, v + " ", v + "\n", string(flipped[:max(len(flipped)-1, 1)])}
	case float64:
		return []any{nil, v + 1, fmt.Sprint(v)}
	case bool:
		return []any{nil, !v}
	case []any:
		if len(v) == 0 {
			return []any{nil, []any{nil}}
		}
		changed := []any{nil, v[1:], append(slices.Clone(v), v[0])}
		if rotated := append(slices.Clone(v[1:]), v[0]); fmt.Sprint(rotated) != fmt.Sprint(v) {
			changed = append(changed, rotated)
		}
		return changed
	case map[string]any:
		more := maps.Clone(v)
		more["detail_"] = ""
		changed := []any{nil, more}
		for _, name := range slices.Sorted(maps.Keys(v)) {
			fewer := maps.Clone(v)
			delete(fewer, name)
			changed = append(changed, fewer)
		}
		return changed
	}
	return []any{0, "", []any{}}
}

// alterEach puts each alteration of each value into the tree in turn.
func alterEach(random *rand.Rand, where string, v any, set func(any), visit func(where string)) {
	for _, other := range alterations(random, v) {
		set(other)
		visit(fmt.Sprintf("%s = %.80v", where, other))
	}
	set(v)
	switch v := v.(type) {
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(v)) {
			alterEach(random, where+"/"+name, v[name], func(x any) { v[name] = x }, visit)
		}
	case []any:
		for i := range v {
			alterEach(random, fmt.Sprint(where, "/", i), v[i], func(x any) { v[i] = x }, visit)
		}
	}
}

func TestAnyChangeOfValueFailsAndNoChangeOfSpellingDoes(t *testing.T) {
	random, opts := rand.New(rand.NewPCG(5, 2)), VerifyOptions{Dir: examplesDir}
	inputs := [][]byte{must(BuiltinContract().Seal(stuck(2), nil)), forge(example("transfer")), forge(example("alert"))}
	for _, data := range inputs {
		root, tried := tree(data), 0
		alterEach(random, "", root, func(x any) { root = x }, func(where string) {
			if _, err := Verify(must(json.Marshal(root)), opts); err == nil {
				t.Errorf("verified after the change %s", where)
			}
			tried++
		})
		if tried < 400 {
			t.Errorf("only %d changes were tried", tried)
		}
		for range 100 {
			if _, err := Verify(respell(random, root), opts); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestSealAndSignature(t *testing.T) {
	c, key, other := BuiltinContract(), testKey(1), testKey(2)
	b := stuck(1)
	signed, unsigned := string(must(c.Seal(b, key))), string(must(c.Seal(stuck(1), nil)))
	signature, public := *b.Seal.Signature, string(must(json.Marshal(b.Seal.PublicKey)))
	forged := stuck(1)
	must(c.Seal(forged, other))
	// The last character before the padding has four spare bits.
	spare := signature[:85] + string(signature[85]+1) + "=="
	if !bytes.Equal(must(base64.StdEncoding.DecodeString(spare)), must(base64.StdEncoding.DecodeString(signature))) {
		t.Fatal("the other spelling is another signature")
	}
	local := stuck(1)
	c.derive(local)
	local.StartedAt = local.StartedAt.In(time.FixedZone("", 3600))
	trust := VerifyOptions{Trust: append(publicOf(other), publicOf(key)...)}
	for name, tc := range map[string]struct {
		doc  string
		opts VerifyOptions
		rule string
	}{
		"trusted":            {signed, trust, ""},
		"fresh":              {signed, VerifyOptions{MaxAge: time.Minute, Now: b.FinishedAt.Add(time.Minute)}, ""},
		"raw":                {string(must(Marshal(b))), VerifyOptions{}, "seal.missing"},
		"edited":             {strings.Replace(signed, "77 is at fault", "78 is at fault", 1), trust, "seal.digest"},
		"signature dropped":  {strings.Replace(signed, `"`+signature+`"`, "null", 1), VerifyOptions{}, "seal.signature"},
		"key dropped too":    {strings.NewReplacer(`"`+signature+`"`, "null", public, "null").Replace(signed), VerifyOptions{}, "seal.digest"},
		"another signature":  {strings.Replace(signed, signature, *forged.Seal.Signature, 1), VerifyOptions{}, "seal.signature"},
		"spare bits":         {strings.Replace(signed, signature, spare, 1), VerifyOptions{}, "seal.signature"},
		"signature, no key":  {strings.Replace(unsigned, `"signature":null`, `"signature":"`+signature+`"`, 1), VerifyOptions{}, "seal.signature"},
		"unsigned, trusting": {unsigned, trust, "seal.trust"},
		"another signer":     {signed, VerifyOptions{Trust: publicOf(other)}, "seal.trust"},
		"old":                {signed, VerifyOptions{MaxAge: time.Minute, Now: b.FinishedAt.Add(61 * time.Second)}, "seal.age"},
		"from the future":    {signed, VerifyOptions{MaxAge: time.Minute, Now: noon.Add(-time.Hour)}, "seal.age"},
		"local time":         {string(must(c.stamp(local, nil))), VerifyOptions{}, "time.utc"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := Verify([]byte(tc.doc), tc.opts)
			if v := NewVerification(got, err, tc.opts); v.Valid != (tc.rule == "") || v.Trusted != (name == "trusted") {
				t.Errorf("%s", v.JSON())
			}
			if tc.rule != "" {
				refusedBy(t, err, tc.rule)
			}
		})
	}
	if got := must(keys.ParsePublic([]byte(*b.Seal.PublicKey))); !got[0].Equal(key.Public()) {
		t.Error("the seal names another key")
	}
	_, _, err := c.SealJSON([]byte(signed), SealOptions{})
	refusedBy(t, err, "seal.present")
	if _, err := c.Seal(stuck(1), key[:10]); err == nil {
		t.Error("sealed with half a key")
	}
}

func TestLinkedBundlesMustMatchByDigestAndSubject(t *testing.T) {
	stream, transfer := sealed(t, example("stream")), example("transfer")
	opts := VerifyOptions{Dir: examplesDir, Linked: []*Bundle{stream}}
	_, err := Verify(forge(transfer), opts)
	refusedBy(t, err, "link.target")
	transfer.Seal, transfer.Links[0].Digest = nil, stream.Seal.Digest
	if _, err := Verify(forge(transfer), opts); err != nil {
		t.Fatal(err)
	}
	transfer.Seal, transfer.Links[0].Subject.FlowID = nil, "1"
	_, err = Verify(forge(transfer), opts)
	refusedBy(t, err, "link.target")
}

func TestATargetCannotStopTheSealOrReachTheTerminal(t *testing.T) {
	const name = "a\x1b[2J\x7f\u009b\u202e\u2028\U000e0041"
	b := stuck(1)
	b.Threads[0].Name, b.Threads[0].Wchan = name, "not escaped: \xff"
	b.Subject.Host = "<FILL IN: host>"
	b.Claims[0].Statement = "<FILL IN: anything>"
	b.Unknowns[0].Question = "Who serves /mnt/a? b?"
	b.Surfaces[0].Facts = jsontext.Value("{\"pos\":9223372036854775807,\"path\":\"\xff\",\"text\":\"9223372036854775807\"}")
	b.Surfaces[1].Artifact = b.Attach([]byte("a\x00b"), false)
	b.Surfaces[2].Artifact = b.Attach([]byte("\xff\r\n"), true)
	for _, data := range [][]byte{must(Marshal(b)), must(BuiltinContract().Seal(b, nil))} {
		if line := string(data[:len(data)-1]); text.Printable(line) != line {
			t.Errorf("not safe for a terminal: %q", line)
		}
	}
	b.Seal = nil
	got := sealed(t, b)
	if got.Threads[0].Name != name || got.Unknowns[0].Question != `Who serves /mnt/a\x3f b?` || !bytes.Contains(got.Surfaces[0].Facts, []byte(`"pos":"9223372036854775807"`)) {
		t.Errorf("%q %q %s", got.Threads[0].Name, got.Unknowns[0].Question, got.Surfaces[0].Facts)
	}
	if content := got.Artifacts[got.Surfaces[2].Artifact.Digest]; string(must(content.Bytes())) != "\xff\r\n" {
		t.Errorf("%+v", content)
	}
}

func TestEqualContentIsStoredOnce(t *testing.T) {
	b := example("merge")
	b.Artifacts["forge.pull"] = b.Artifacts["forge.checks"]
	b.Attach([]byte(*b.Artifacts["forge.pull"].Text), false)
	if got := sealed(t, b); len(got.Artifacts) != 1 || *got.Surfaces[0].Artifact != *got.Surfaces[1].Artifact {
		t.Errorf("%+v", got.Artifacts)
	}
}

func TestAClockStepDuringACollectionDoesNotStopTheSeal(t *testing.T) {
	b := stuck(1)
	b.StartedAt = time.Now()
	b.FinishedAt = b.StartedAt.Add(time.Second)
	// No API moves the wall reading alone. Its seconds start at bit 30 of a Time's first word.
	*(*uint64)(unsafe.Pointer(&b.FinishedAt)) -= 3600 << 30
	if !b.FinishedAt.Round(0).Before(b.StartedAt) {
		t.Fatal("the clock did not step")
	}
	if got := sealed(t, b); got.FinishedAt.Sub(got.StartedAt) != time.Second {
		t.Errorf("from %v to %v", got.StartedAt, got.FinishedAt)
	}
}
