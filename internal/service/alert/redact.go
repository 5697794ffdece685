package alert

import (
	"bytes"
	"errors"
	"io"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/procwitness/procwitness/internal/redact"
)

// redacted returns the envelope as a bundle may hold it. A group key quotes labels.
func (e envelope) redacted() envelope {
	e.Receiver, e.GroupKey, e.ExternalURL = redact.Text(e.Receiver), redact.Text(e.GroupKey), redact.Text(e.ExternalURL)
	return e
}

// redacted returns the alert's JSON with every name and string cleaned, in fields that are not known too.
func (a alert) redacted() ([]byte, error) {
	var out bytes.Buffer
	dec, enc := jsontext.NewDecoder(bytes.NewBuffer(a.raw)), jsontext.NewEncoder(&out, jsontext.AllowDuplicateNames(true))
	for name := ""; ; {
		token, err := dec.ReadToken()
		if errors.Is(err, io.EOF) {
			return bytes.TrimSpace(out.Bytes()), nil
		}
		if err != nil {
			return nil, err
		}
		switch in, count := dec.StackIndex(dec.StackDepth()); {
		case token.Kind() != '"':
		case in == '{' && count%2 == 1:
			name = token.String()
			token = jsontext.String(redact.Text(name))
		case name != "fingerprint" || dec.StackDepth() > 1:
			token = jsontext.String(redact.Field(name, token.String()))
		}
		if err := enc.WriteToken(token); err != nil {
			return nil, err
		}
	}
}
