package evidence

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// rawSpellings lets a raw bundle spell values as common tools print them, where that can mean only
// one thing. Sealing writes the format's own spelling, and Verify takes no other.
var rawSpellings = sync.OnceValue(func() json.Options {
	digits := json.WithUnmarshalers(json.UnmarshalFromFunc(decodeNumericID))
	return json.WithUnmarshalers(json.JoinUnmarshalers(
		json.UnmarshalFunc(decodeTime),
		json.UnmarshalFromFunc(func(dec *jsontext.Decoder, s *Subject) error {
			type plain Subject
			return json.UnmarshalDecode(dec, (*plain)(s), digits)
		})))
})

// numericIDs are the subject's strings that the systems which own them often print as numbers.
func numericIDs() []string { return []string{"run_id", "flow_id", "transfer_id", "route_generation"} }

func decodeNumericID(dec *jsontext.Decoder, s *string) error {
	if dec.PeekKind() != '0' || !slices.Contains(numericIDs(), dec.StackPointer().LastToken()) {
		return errors.ErrUnsupported
	}
	var n uint64
	err := json.UnmarshalDecode(dec, &n)
	*s = strconv.FormatUint(n, 10)
	return err
}

// decodeTime also takes a space for the T, and an offset without its colon, as date(1) prints them.
// A time without a zone stays an error.
func decodeTime(value []byte, t *time.Time) error {
	var s *string
	if err := json.Unmarshal(value, &s); err != nil || s == nil {
		return err
	}
	var err error
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700"} {
		if *t, err = time.Parse(layout, strings.Replace(*s, " ", "T", 1)); err == nil {
			break
		}
	}
	return err
}
