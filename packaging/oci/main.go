// Command oci packs directories into an OCI archive, without a container engine or a registry.
//
// It is a module of its own, so that its libraries are not the product's.
package main

import (
	"encoding/pem"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

func main() {
	err := errors.New("usage: oci build [FLAG...] ARCH=DIR... | oci authorities")
	switch args := os.Args[1:]; {
	case len(args) > 0 && args[0] == "build":
		err = build(args[1:])
	case len(args) == 1 && args[0] == "authorities":
		err = writeAuthorities(os.Stdout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "oci:", err)
		os.Exit(1)
	}
}

func build(args []string) error {
	s, flags := spec{labels: map[string]string{}}, flag.NewFlagSet("oci build", flag.ExitOnError)
	out := flags.String("out", "", "the archive to write")
	created := flags.Int64("created", 0, "the time of the image and its files, in Unix seconds")
	flags.StringVar(&s.name, "name", "", "the name that an import gives the image")
	flags.StringVar(&s.tag, "tag", "", "its tag")
	flags.StringVar(&s.entrypoint, "entrypoint", "", "the program to run")
	flags.StringVar(&s.cmd, "cmd", "", "its default arguments")
	flags.Func("label", "`KEY=VALUE`, for the labels and the annotations", func(pair string) error {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return errors.New("it is not KEY=VALUE")
		}
		s.labels[key] = value
		return nil
	})
	_ = flags.Parse(args) // it exits on an error
	if *out == "" || s.name == "" || s.tag == "" || flags.NArg() == 0 {
		return errors.New("build needs -out, -name, -tag and at least one ARCH=DIR")
	}
	for _, pair := range flags.Args() {
		arch, dir, ok := strings.Cut(pair, "=")
		if !ok {
			return fmt.Errorf("%q is not ARCH=DIR", pair)
		}
		s.roots = append(s.roots, root{arch, dir})
	}
	s.created = time.Unix(*created, 0).UTC()
	s.labels["org.opencontainers.image.created"] = s.created.Format(time.RFC3339)
	return s.write(*out)
}

// writeAuthorities leaves out those that are trusted only up to a date, which a PEM file cannot say.
func writeAuthorities(w io.Writer) error {
	for authority := range bundle.Roots() {
		if authority.Constraint != nil {
			continue
		}
		if err := pem.Encode(w, &pem.Block{Type: "CERTIFICATE", Bytes: authority.Certificate}); err != nil {
			return err
		}
	}
	return nil
}
