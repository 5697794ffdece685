package main

import (
	"archive/tar"
	"bytes"
	"crypto/x509"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// archive builds an image whose one file has the name of its architecture.
func archive(t *testing.T, mode os.FileMode) (path string, data []byte) {
	path = filepath.Join(t.TempDir(), "image.tar")
	args := []string{"-out", path, "-name", "localhost/test", "-tag", "1", "-created", "1000", "-label", "a=b", "-entrypoint", "run"}
	for _, arch := range []string{"amd64", "arm64"} {
		dir := t.TempDir()
		must(t, os.WriteFile(filepath.Join(dir, arch), []byte("program"), mode))
		args = append(args, arch+"="+dir)
	}
	must(t, build(args))
	data, err := os.ReadFile(path)
	must(t, err)
	return path, data
}

func TestTheArchiveIsValidAndReproducible(t *testing.T) {
	path, first := archive(t, 0o755)
	if _, second := archive(t, 0o700); !bytes.Equal(first, second) {
		t.Error("another directory, time and umask gave other bytes")
	}
	dir := t.TempDir()
	must(t, exec.Command("tar", "-C", dir, "-xf", path).Run())
	top, err := layout.ImageIndexFromPath(dir)
	must(t, err)
	must(t, validate.Index(top))
	entries, err := top.IndexManifest()
	if must(t, err); len(entries.Manifests) != 1 || entries.Manifests[0].Annotations["io.containerd.image.name"] != "localhost/test:1" {
		t.Fatalf("%+v", entries)
	}
	index, err := top.ImageIndex(entries.Manifests[0].Digest)
	must(t, err)
	images, err := index.IndexManifest()
	if must(t, err); len(images.Manifests) != 2 || images.Annotations["a"] != "b" {
		t.Fatalf("%+v", images)
	}
	for _, entry := range images.Manifests {
		image, err := index.Image(entry.Digest)
		must(t, err)
		config, err := image.ConfigFile()
		must(t, err)
		files := mutate.Extract(image)
		defer files.Close()
		file, err := tar.NewReader(files).Next()
		must(t, err)
		arch := entry.Platform.Architecture
		if config.Architecture != arch || config.Config.Labels["a"] != "b" || file.Name != arch || file.Mode != 0o755 {
			t.Errorf("%s has %+v and %+v", arch, config, file)
		}
	}
}

func TestTheAuthoritiesLoad(t *testing.T) {
	var file bytes.Buffer
	must(t, writeAuthorities(&file))
	if n := bytes.Count(file.Bytes(), []byte("BEGIN")); n < 50 || !x509.NewCertPool().AppendCertsFromPEM(file.Bytes()) {
		t.Errorf("%d certificates", n)
	}
}
