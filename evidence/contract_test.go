package evidence

import (
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/internal/keys"
	"github.com/procwitness/procwitness/internal/terms"
)

func editedContract(pairs ...string) (*Contract, error) {
	return ParseContract([]byte(strings.NewReplacer(pairs...).Replace(string(BuiltinContract().JSON()))))
}

// Bundles in the field name these digests. Add to the list; never change an entry.
func TestReleasedContractsNeverChange(t *testing.T) {
	var got []string
	for _, c := range everyReleased() {
		got = append(got, must(ParseContract(c.JSON())).SHA256())
	}
	if want := []string{"195df8b4d10ff561fe82e4e85bf45f03f7cd381c93726d3835658f54ef6638bd"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestGoldenBundlesVerifyForEver(t *testing.T) {
	opts := VerifyOptions{Dir: goldenDir, Trust: must(keys.LoadPublic(filepath.Join(goldenDir, "signer.pub")))}
	next := must(editedContract(`"boot_id"]`, `"boot_id", "labels/rack"]`, "DISCRIMINATE", "INVESTIGATE"))
	unseen := terms.Names(BuiltinContract().spec.SubjectKinds)
	unused := make(map[string]bool)
	eachField(reflect.ValueOf(Bundle{}), func(name string, _ bool) { unused[name] = true })
	for _, path := range must(filepath.Glob(filepath.Join(goldenDir, "*.json"))) {
		data := must(os.ReadFile(path))
		b, err := Verify(data, opts)
		if err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		unseen = slices.DeleteFunc(unseen, func(kind string) bool { return kind == string(b.Subject.Kind) })
		eachField(reflect.ValueOf(b), func(name string, set bool) { unused[name] = unused[name] && !set })
		must(NewHandoff(b, HandoffOptions{}))

		// As it will be once another contract is the built-in one.
		later := opts
		if later.Contract = findReleased(b.Seal.ContractSHA256, next); later.Contract == nil {
			t.Fatalf("%s: its contract is not kept", path)
		}
		must(Verify(data, later))
	}
	delete(unused, "Subject.Labels") // no built-in kind has any
	maps.DeleteFunc(unused, func(_ string, is bool) bool { return !is })
	if len(unseen)+len(unused) > 0 {
		t.Errorf("add a golden bundle with %v %v", unseen, slices.Sorted(maps.Keys(unused)))
	}
}

// eachField visits the fields of this package's structs in v, and those that v could hold.
func eachField(v reflect.Value, visit func(name string, set bool)) {
	switch v.Kind() {
	case reflect.Pointer:
		eachField(pick(v.IsNil(), reflect.Zero(v.Type().Elem()), v.Elem()), visit)
	case reflect.Slice, reflect.Map:
		eachField(reflect.Zero(v.Type().Elem()), visit)
		for _, element := range v.Seq2() {
			eachField(element, visit)
		}
	case reflect.Struct:
		if v.Type().PkgPath() == subjectType().PkgPath() {
			for field, value := range v.Fields() {
				visit(v.Type().Name()+"."+field.Name, !value.IsZero())
				eachField(value, visit)
			}
		}
	default:
	}
}

func TestAContractOfOnesOwn(t *testing.T) {
	own := must(editedContract(
		`{"name": "host",`, `{"name": "queue", "identity": ["host", "labels/queue"]}, {"name": "host",`,
		`{"name": "TRACE_STREAM_FAILURE"}`, `{"name": "DRAIN"}`,
		`{"name": "io_error"}`, `{"name": "io_error", "makes_partial": true}`,
		`"max_depth": 64`, `"max_depth": 6`))
	queue := func() *Bundle {
		b := example("stream")
		b.Subject, b.Transition.Name = Subject{Kind: "queue", Host: "mq1", Labels: map[string]string{"queue": "orders"}}, "DRAIN"
		setStatus(b, "net.capture", StatusIOError)
		return b
	}
	data := must(own.Seal(queue(), nil))
	if b := must(Verify(data, VerifyOptions{Contract: own})); b.Completeness != Partial || b.Seal.ContractSHA256 != own.SHA256() {
		t.Errorf("%s", data)
	}
	_, err := Verify(data, VerifyOptions{})
	refusedBy(t, err, "seal.contract")
	_, err = Verify(forge(stuck(1)), VerifyOptions{Contract: own})
	refusedBy(t, err, "seal.contract")
	_, err = own.Seal(example("stream"), nil)
	refusedBy(t, err, "transition.name")
	deep := queue()
	deep.Surfaces[0].Facts = []byte(`{"a":[[[]]]}`)
	_, err = own.Seal(deep, nil)
	refusedBy(t, err, "limit.depth")
}

func TestAnInconsistentContractIsRefused(t *testing.T) {
	for _, tc := range []struct{ rule, old, edit string }{
		{"contract.schema", "contract/1", "contract/2"},
		{"contract.name", `"name": "REALIZED"`, `"name": "CLOSED"`},
		{"contract.name", `"name": "REALIZED"`, `"name": "<b>"`},
		{"contract.statuses", `"name": "io_error"`, `"name": "broken"`},
		{"contract.statuses", `{"name": "ok"}`, `{"name": "ok", "makes_partial": true}`},
		{"contract.identity", `"flow_id"`, `"flow"`},
		{"contract.reference", `["shadow_row"]`, `["shadow"]`},
		{"contract.reference", `{"name": "route"},`, `{"name": "routing"},`},
		{"contract.reference", `"link": "network_stream"`, `"link": "stream"`},
		{"contract.receipt", `"revision": "any"`, `"revision": "all"`},
		{"contract.closure", `[["live_identity"]]`, `[]`},
		{"contract.limits", `"max_depth": 64`, `"max_depth": 65`},
		{"json.unknown_field", `"closures": [` + "\n", `"closure": [`},
	} {
		_, err := editedContract(tc.old, tc.edit)
		if v := refusedBy(t, err, tc.rule); v.Line == 0 {
			t.Errorf("no line: %v", v)
		}
	}
}

func TestWorst(t *testing.T) {
	for _, tc := range [][2]Status{{"", StatusOK}, {StatusOK, StatusUnsupported}, {StatusIOError, StatusPermissionDenied}, {StatusTimeout, StatusUnreapedHelper}, {StatusUnreapedHelper, StatusIdentityRace}} {
		if c := BuiltinContract(); c.Worst(tc[0], tc[1]) != tc[1] || c.Worst(tc[1], tc[0]) != tc[1] {
			t.Errorf("%q is not worse than %q", tc[1], tc[0])
		}
	}
}
