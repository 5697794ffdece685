package main

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// spec is all that goes into an archive: the same spec and files give the same bytes.
type spec struct {
	name, tag       string
	entrypoint, cmd string
	created         time.Time
	labels          map[string]string
	roots           []root
}

// root is the whole filesystem of one architecture.
type root struct{ arch, dir string }

// write makes an archive with one entry, which is an index of an image for each root.
func (s spec) write(path string) error {
	index := mutate.Annotations(empty.Index, s.labels).(v1.ImageIndex)
	for _, r := range s.roots {
		image, err := s.image(r)
		if err != nil {
			return fmt.Errorf("%s: %w", r.arch, err)
		}
		platform := &v1.Platform{OS: "linux", Architecture: r.arch}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
	}
	dir, err := os.MkdirTemp("", "oci")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	folder, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	// containerd and Docker take the name from an annotation of their own.
	err = folder.AppendIndex(index, layout.WithAnnotations(map[string]string{
		"org.opencontainers.image.ref.name": s.tag,
		"io.containerd.image.name":          s.name + ":" + s.tag,
	}))
	if err != nil {
		return err
	}
	archive, err := tarOf(dir, s.created)
	if err != nil {
		return err
	}
	return os.WriteFile(path, archive, 0o644)
}

func (s spec) image(r root) (v1.Image, error) {
	files, err := tarOf(r.dir, s.created)
	if err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil },
		tarball.WithMediaType(types.OCILayer), tarball.WithCompressionLevel(gzip.DefaultCompression), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(base, &v1.ConfigFile{
		OS: "linux", Architecture: r.arch, Created: v1.Time{Time: s.created}, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: strings.Fields(s.entrypoint), Cmd: strings.Fields(s.cmd), Env: []string{"PATH=/usr/bin"}, Labels: s.labels,
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.Append(image, mutate.Addendum{Layer: layer, History: v1.History{Created: v1.Time{Time: s.created}}})
}
