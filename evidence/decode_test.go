package evidence

import (
	"bytes"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// asSaved returns doc as editors and shells save it.
func asSaved(doc []byte) map[string][]byte {
	crlf := bytes.ReplaceAll(doc, []byte("\n"), []byte("\r\n"))
	return map[string][]byte{
		"BOM":               append([]byte("\ufeff"), doc...),
		"CRLF":              crlf,
		"PowerShell":        must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(crlf)),
		"UTF-16BE":          must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().Bytes(doc)),
		"tabs, blank lines": []byte("\n\n" + strings.ReplaceAll(string(doc), "\n  ", "\n\t") + "\n\n"),
	}
}

func TestFilesAsPeopleSaveThemGiveTheSameResult(t *testing.T) {
	c, raw := BuiltinContract(), rawExample("alert")
	_, want, err := c.SealJSON(raw, SealOptions{})
	if err != nil {
		t.Fatal(err)
	}
	variants := asSaved(raw)
	variants["other zones"] = []byte(strings.NewReplacer("T12:00:00Z", "T17:30:00+05:30", "T12:30:00Z", "T04:30:00.000-08:00", "T11:50:01Z", "T11:50:01+00:00").Replace(string(raw)))
	variants["date(1)"] = []byte(strings.NewReplacer("T12:00:00Z", " 13:00:00+01:00", "T12:30:00Z", "T04:30:00-0800").Replace(string(raw)))
	variants["numeric ID"] = bytes.Replace(raw, []byte(`"41"`), []byte("41"), 1)
	for name, variant := range variants {
		if _, got, err := c.SealJSON(variant, SealOptions{}); err != nil || !bytes.Equal(got, want) || bytes.Equal(variant, raw) {
			t.Errorf("raw bundle, %s: %v", name, err)
		}
	}
	for name, variant := range asSaved(want) {
		if _, err := Verify(variant, VerifyOptions{}); err != nil {
			t.Errorf("sealed bundle, %s: %v", name, err)
		}
	}
	for name, variant := range asSaved(c.JSON()) {
		if got, err := ParseContract(variant); err != nil || got.SHA256() != c.SHA256() {
			t.Errorf("contract, %s: %v", name, err)
		}
	}
}

func TestMistakesGetTheirLineAndCause(t *testing.T) {
	for _, tc := range []struct {
		third, rule, says string // the third line of a bundle
	}{
		{`"subject": {"kind": "host",},`, "json.syntax", "trailing comma"},
		{"\"links\": [{},\n\n],", "json.syntax", "trailing comma"},
		{"\"subject\": {\"kind\": \"host\" ,\n},", "json.syntax", "trailing comma"},
		{`"subject": {"pid": 1, "pid": 2},`, "json.duplicate_key", `"pid" appears twice`},
		{`"surfaces": [{"facts": {"a": 1, "a": 2}}],`, "json.duplicate_key", `"a" appears twice`},
		{`"claims": [{"falsifer": "x"}],`, "json.unknown_field", `did you mean "falsifier"?`},
		{`"subject": {"bootID": "x"},`, "json.unknown_field", `did you mean "boot_id"?`},
		{`"related": [{"start_tick": 1}],`, "json.unknown_field", `did you mean "start_ticks"?`},
		{`"transition": {"colour": 1},`, "json.unknown_field", "use one of: name, success_receipt"},
		{`"subject": {"pid": "812"},`, "json.type", "a whole number, without quotes"},
		{`"subject": {"uid": -1},`, "json.type", "not negative"},
		{`"subject": {"run_id": 1.5},`, "json.type", "whole number"},
		{`"subject": {"head": 1234567},`, "json.type", "in double quotes"},
		{`"unknowns": [{"owner": ["a", "b"]}],`, "json.type", "one string"},
		{`"transition": [{"name": "CLOSED"}, {"name": "VERIFIED"}],`, "json.type", "one object"},
		{`"started_at": "2026-03-02 12:00:00",`, "json.type", "RFC 3339 time with its zone"},
		{`"started_at": 1772452800,`, "json.type", "this number does not fit"},
		{`// a note`, "json.syntax", "no comments"},
		{`'links': [],`, "json.syntax", "does not quote with '"},
		{`"programme": “x”,`, "json.syntax", "does not quote with “"},
		{"\"programme\": \"caf\xe9\",", "json.encoding", "not valid UTF-8"},
		{`"links": []} {`, "json.syntax", "a second document"},
		{`"surfaces": [{"facts": {"inode": 9007199254740992}}],`, "limit.number", "/surfaces/0/facts/inode"},
		{`"surfaces": [{"facts": {"x": -1e400}}],`, "limit.number", "decimal string"},
	} {
		doc := []byte("{\n\"schema\": \"procwitness.bundle/1\",\n" + tc.third + "\n\"waits\": []\n}\n")
		for _, variant := range [][]byte{doc, bytes.ReplaceAll(doc, []byte("\n"), []byte("\r\n"))} {
			_, err := Parse(variant)
			if v := refusedBy(t, err, tc.rule); v.Line != 3 || !strings.Contains(v.String(), tc.says) {
				t.Errorf("%s: %v", tc.third, v)
			}
		}
	}
}

func TestWhatIsNotABundleIsNamed(t *testing.T) {
	for doc, says := range map[string]string{
		"":                               "empty",
		"null":                           `starts with "null"`,
		"Verdict: stuck":                 `starts with "Verdict`,
		`{"schema": "procw`:              "cut short",
		"\xff\xfe{":                      "UTF-16 is damaged",
		string(BuiltinContract().JSON()): `the schema is "procwitness.contract/1"`,
		`{"x":1,"schema":"procwitness.bundle/2"}`: "a newer procwitness",
	} {
		if _, err := Parse([]byte(doc)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%.30q: %v", doc, err)
		}
	}
}

func TestInputPastTheLimitsIsRefusedInBoundedMemory(t *testing.T) {
	nested := func(depth int) []byte { // the facts are at depth 4
		return []byte(`{"surfaces":[{"facts":{"a":` + strings.Repeat("[", depth-4) + strings.Repeat("]", depth-4) + `}}]}`)
	}
	if _, err := Parse(nested(64)); err != nil {
		t.Errorf("depth 64: %v", err)
	}
	for _, tc := range []struct {
		rule string
		doc  []byte
	}{
		{"limit.bytes", make([]byte, MaxBytes+1)},
		{"limit.depth", nested(65)},
		{"limit.depth", nested(1 << 20)},
		{"limit.values", []byte(`{"surfaces":[` + strings.Repeat("{},", maxContainers) + `{}]}`)},
		{"limit.values", []byte(`{"diagnosis":{"chain":[` + strings.Repeat("0,", maxValues+1) + `0]}}`)},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Verify(tc.doc, VerifyOptions{})
		runtime.ReadMemStats(&after)
		if refusedBy(t, err, tc.rule); after.TotalAlloc-before.TotalAlloc > 1<<20 {
			t.Errorf("%s: allocated %d bytes", tc.rule, after.TotalAlloc-before.TotalAlloc)
		}
	}
}

// FuzzSeal holds that whatever seals also verifies, hands off and compares with itself.
func FuzzSeal(f *testing.F) {
	f.Add(must(Marshal(stuck(2))))
	f.Add(must(BuiltinContract().Seal(stuck(1), testKey(1))))
	for _, name := range []string{"alert", "merge", "candidate", "stream"} {
		f.Add(rawExample(name))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		_, _ = Verify(raw, VerifyOptions{})
		_, data, err := BuiltinContract().SealJSON(raw, SealOptions{})
		if err != nil {
			return
		}
		b := must(Verify(data, VerifyOptions{}))
		if h := must(NewHandoff(b, HandoffOptions{})); len(h.JSON()) > 8192 || !bytes.HasPrefix(h.JSON(), []byte("{")) {
			t.Fatalf("%s", h.JSON())
		}
		must(Compare(b, b, nil)).Text()
	})
}
