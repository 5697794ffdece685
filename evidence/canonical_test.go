package evidence

import (
	"bytes"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
)

func FuzzCanonical(f *testing.F) {
	for _, seed := range []string{
		`{}`, ` [ [], {}, [ 1 , 2 ] ] `, `[true,false,null]`, `{"b":{"z":1,"y":[{"d":0,"c":0}]},"a":"","":2,"ab":3}`,
		`[0,-0,-0.0,1.0,1e2,1E-7,0.000001,333333333.33333329,4.50,2e-3,9007199254740991,-12,1e-400]`,
		`"\u20ac$\u000F\u000aA'\u0042\u0022\u005c\\\"\/ <>&\u2028\u007f"`,
		"{\"\u20ac\":1,\"\\r\":2,\"\ufb33\":3,\"1\":4,\"\U0001f600\":5,\"\\u0080\":6,\"\u00f6\":7,\"\u00f7\":8}",
		string(BuiltinContract().JSON()),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, doc []byte) {
		want := jsontext.Value(doc).Clone()
		if formatLimits().check(doc) != nil || want.Canonicalize() != nil {
			return
		}
		if got := canonical(doc); !bytes.Equal(got, want) {
			t.Fatalf("got  %s\nwant %s", got, want)
		}
	})
}
