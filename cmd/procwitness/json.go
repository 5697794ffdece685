package main

import (
	"io"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/internal/text"
)

// printJSON writes a value as one line that is safe for a terminal.
func printJSON[T any](w io.Writer, value T) error {
	data, err := json.Marshal(value)
	if err == nil {
		_, err = w.Write(append(text.SafeJSON(data), '\n'))
	}
	return err
}
