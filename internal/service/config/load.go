package config

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/procwitness/procwitness/internal/textfile"
)

const maxFile = 1 << 20

// Load reads a file. With no path it reads DefaultPath, or gives the defaults if that does not exist.
func Load(path string) (*Config, error) {
	optional := path == ""
	if optional {
		path = DefaultPath
	}
	data, err := textfile.ReadFile(path, maxFile)
	if optional && errors.Is(err, fs.ErrNotExist) {
		return Parse("", nil)
	}
	if err != nil {
		return nil, err
	}
	return Parse(path, data)
}

// Parse reads the content of the file at path. Its error has one line for each fault, in the form
// FILE:LINE: KEY: CAUSE.
func Parse(path string, data []byte) (*Config, error) {
	data, err := textfile.Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	// TOML leaves the line ends within a string, such as a predicate, to the reader.
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	c, f := defaults(), faults{path: path, keys: locate(data)}
	err = toml.NewDecoder(bytes.NewReader(data)).DisallowUnknownFields().Decode(c)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		for _, e := range unknown.Errors {
			line, _ := e.Position()
			f.at(line, strings.Join(e.Key(), "."), "unknown key"+suggest(e.Key()))
		}
	} else if e, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := e.Position()
		f.at(line, f.keyOn(line), explain(e, data))
	} else if e, ok := errors.AsType[*unitError](err); ok {
		f.add(f.keyOf(e.text), "%v", e)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	} else {
		c.check(&f)
	}
	if err := errors.Join(f.list...); err != nil {
		return nil, err
	}
	c.Path, c.places = path, f.keys
	// The daemon's working directory means nothing to whoever wrote the file.
	for _, p := range []*string{&c.Socket, &c.StateDir, &c.RuntimeDir, &c.TLS.CertFile, &c.TLS.KeyFile, &c.TLS.ClientCAFile} {
		if *p != "" && !filepath.IsAbs(*p) {
			*p = filepath.Join(filepath.Dir(path), *p)
		}
	}
	return c, nil
}
