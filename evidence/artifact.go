package evidence

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	bundleScheme = "bundle:"
	fileScheme   = "file:"
)

// Attach stores content in the bundle, once, and returns the artifact for a surface to point at.
func (b *Bundle) Attach(content []byte, truncated bool) *Artifact {
	digest := digestPrefix + hexSHA256(content)
	if b.Artifacts == nil {
		b.Artifacts = make(map[string]Content)
	}
	if _, stored := b.Artifacts[digest]; !stored {
		// NUL is valid in JSON, but many stores of JSON refuse it.
		if utf8.Valid(content) && bytes.IndexByte(content, 0) < 0 {
			b.Artifacts[digest] = Content{Text: new(string(content))}
		} else {
			b.Artifacts[digest] = Content{Base64: new(base64.StdEncoding.EncodeToString(content))}
		}
	}
	return &Artifact{URI: bundleScheme + digest, Digest: digest, Bytes: int64(len(content)), Truncated: truncated}
}

// Bytes returns the content.
func (c Content) Bytes() ([]byte, error) {
	switch {
	case (c.Text == nil) == (c.Base64 == nil):
		return nil, errors.New(`it needs exactly one of "text" and "base64"`)
	case c.Base64 != nil:
		return base64.StdEncoding.Strict().DecodeString(*c.Base64)
	case !utf8.ValidString(*c.Text):
		return nil, errors.New("its text is not valid UTF-8")
	}
	return []byte(*c.Text), nil
}

// measure is the digest and length of an artifact's bytes, or why they cannot be had.
type measure struct {
	digest string
	bytes  int64
	err    error
}

// artifacts checks every artifact against its bytes. When sealing, it first fills in what is left out.
func (k *checker) artifacts() {
	measured := make(map[string]measure, len(k.b.Artifacts))
	byDigest := make(map[string]Content, len(k.b.Artifacts))
	for _, name := range slices.Sorted(maps.Keys(k.b.Artifacts)) {
		content := k.b.Artifacts[name]
		data, err := content.Bytes()
		m := measure{digestPrefix + hexSHA256(data), int64(len(data)), err}
		switch {
		case err != nil:
			k.add("artifact.content", at("artifacts", name), "the content is not usable: "+err.Error(), `give UTF-8 as "text", or other bytes as padded "base64"`)
		case name != m.digest && (!k.sealing || strings.HasPrefix(name, digestPrefix)):
			m.err = errors.New("altered")
			k.add("artifact.digest", at("artifacts", name), "the content hashes to "+m.digest, "restore the content; in a raw bundle, any name without "+digestPrefix+" is replaced by the digest")
		}
		if content.Text != nil && !isDigest(name) {
			k.filled(at("artifacts", name, "text"), *content.Text)
		}
		measured[bundleScheme+name], byDigest[m.digest] = m, content
	}
	for i := range k.b.Surfaces {
		a := k.b.Surfaces[i].Artifact
		if a == nil {
			continue
		}
		where, inFile := at("surfaces", i, "artifact"), strings.HasPrefix(a.URI, fileScheme)
		m, known := measured[a.URI]
		if inFile && !known {
			m = measureFile(k.dir, a, k.sealing)
			measured[a.URI] = m
		}
		switch {
		case inFile && m.err != nil:
			k.add("artifact.file", where.at("uri"), quote(a.URI)+" is refused: "+m.err.Error(), "put a regular file in or below the bundle's folder, and name it by its relative path")
		case !inFile && !known:
			k.add("artifact.uri", where.at("uri"), quote(a.URI)+" names no artifact", `write "bundle:" and a key of /artifacts, or "file:" and a relative path`)
		case m.err != nil: // reported with the content
		default:
			if k.sealing && a.Digest == "" {
				a.Digest = m.digest
			}
			if k.sealing && a.Bytes == 0 {
				a.Bytes = m.bytes
			}
			if a.Digest != m.digest || a.Bytes != m.bytes {
				k.add("artifact.digest", where, fmt.Sprintf("%s has %d bytes that hash to %s, not what is stated", quote(a.URI), m.bytes, m.digest),
					"restore the content; in a raw bundle, leave digest and bytes out")
			} else if k.sealing && !inFile {
				k.renamed = append(k.renamed, a)
			}
		}
	}
	k.byDigest = byDigest
}

// storeByDigest stores each content under its digest. It comes last, so that violations point into
// the bundle as its author wrote it.
func (k *checker) storeByDigest() {
	k.b.Artifacts = k.byDigest
	for _, a := range k.renamed {
		a.URI = bundleScheme + a.Digest
	}
}

// measureFile hashes a file: artifact. The path comes from a stranger, so it may not leave dir, pass
// through a link or name anything that could block.
func measureFile(dir string, a *Artifact, sealing bool) measure {
	f, size, err := openBeside(dir, a)
	if err != nil {
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		return measure{err: err}
	}
	defer f.Close()
	if !sealing && size != a.Bytes {
		return measure{err: fmt.Errorf("it has %d bytes, not %d", size, a.Bytes)}
	}
	hash := sha256.New()
	n, err := io.Copy(hash, io.LimitReader(f, size))
	return measure{digestPrefix + hex.EncodeToString(hash.Sum(nil)), n, err}
}

// File returns the path of a file: artifact within the bundle's folder. It returns false for any
// other artifact, for nil, and for a path that is not a plain relative one.
func (a *Artifact) File() (path string, ok bool) {
	escaped, ok := strings.CutPrefix(valueOf(a).URI, fileScheme)
	path, err := url.PathUnescape(strings.TrimPrefix(escaped, "./"))
	return path, ok && err == nil && fs.ValidPath(path) && !strings.Contains(path, `\`)
}

func openBeside(dir string, a *Artifact) (*os.File, int64, error) {
	path, ok := a.File()
	if !ok {
		return nil, 0, errors.New("it is not a plain, percent-encoded path inside the bundle's folder")
	}
	if dir == "" {
		return nil, 0, errors.New("the bundle has no folder here")
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, 0, err
	}
	defer root.Close()
	var seen fs.FileInfo
	for end := range len(path) + 1 {
		if end < len(path) && path[end] != '/' {
			continue
		}
		if seen, err = root.Lstat(path[:end]); err != nil {
			return nil, 0, err
		}
		if seen.Mode()&fs.ModeSymlink != 0 {
			return nil, 0, errors.New(quote(path[:end]) + " is a symbolic link")
		}
	}
	if !seen.Mode().IsRegular() {
		return nil, 0, errors.New("it is not a regular file")
	}
	// The name can be swapped after Lstat: the root confines the open, and it cannot block.
	f, err := root.OpenFile(path, os.O_RDONLY|openNonblock, 0)
	if err != nil {
		return nil, 0, err
	}
	opened, err := f.Stat()
	if err != nil || !opened.Mode().IsRegular() || !os.SameFile(seen, opened) {
		f.Close()
		return nil, 0, errors.New("it was replaced while it was being opened")
	}
	return f, opened.Size(), nil
}
