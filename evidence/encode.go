package evidence

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	threadBytes = 320
	// manyThreads is the number from which it pays to encode them in parts at once.
	manyThreads = 512
	// sealBytes is the room that a seal takes.
	sealBytes = 1 << 10
)

// marshal starts with a buffer of about the right size, which saves growing one by doubling.
func marshal[T *Bundle | []Thread](value T, size int) ([]byte, error) {
	out := bytes.NewBuffer(make([]byte, 0, size))
	if err := json.MarshalWrite(out, value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true)); err != nil {
		return nil, fmt.Errorf("encoding the bundle: %w", err)
	}
	return out.Bytes(), nil
}

func encode(b *Bundle) ([]byte, error) {
	size := 16<<10 + threadBytes*len(b.Threads)
	for _, content := range b.Artifacts {
		size += (len(valueOf(content.Text)) + len(valueOf(content.Base64))) * 9 / 8
	}
	return marshal(b, size)
}

// sealing is a bundle as JSON, without its threads if those are many: they are most of a large bundle, so they are encoded
// in parts at once, and brought into their canonical form on the way.
type sealing struct {
	outer []byte
	// place is what stands for the threads in outer. plain and canonical are the pieces of the list that replaces it.
	place            []byte
	plain, canonical [][]byte
}

func encodeToSeal(b *Bundle) (s sealing, err error) {
	if len(b.Threads) < manyThreads {
		s.outer, err = encode(b)
		return s, err
	}
	var (
		parts        sync.WaitGroup
		plain, canon [2][]byte
		errs         [4]error
	)
	for i, half := range [][]Thread{b.Threads[:len(b.Threads)/2], b.Threads[len(b.Threads)/2:]} {
		parts.Go(func() {
			if plain[i], errs[i] = marshal(half, threadBytes*len(half)); errs[i] == nil {
				canon[i] = canonical(plain[i])
			}
		})
	}
	rest := *b
	rest.Threads = []Thread{{Name: rand.Text()}} // no other part of the bundle can look like it
	s.place, errs[2] = marshal(rest.Threads, threadBytes)
	s.outer, errs[3] = encode(&rest)
	parts.Wait()
	if err := errors.Join(errs[:]...); err != nil {
		return s, err
	}
	join := func(lists [2][]byte) [][]byte { return [][]byte{lists[0][:len(lists[0])-1], {','}, lists[1][1:]} }
	s.plain, s.canonical = join(plain), join(canon)
	return s, nil
}

// replace gives the pieces of a document in which some stand for a place, unless that is nil.
func replace(doc, place []byte, with [][]byte) [][]byte {
	if place == nil {
		return [][]byte{doc}
	}
	before, after, _ := bytes.Cut(doc, place)
	return slices.Concat([][]byte{before}, with, [][]byte{after})
}

// body gives the bytes of encode, with room for a seal.
func (s sealing) body() []byte {
	pieces, size := replace(s.outer, s.place, s.plain), sealBytes
	for _, piece := range pieces {
		size += len(piece)
	}
	body := make([]byte, 0, size)
	for _, piece := range pieces {
		body = append(body, piece...)
	}
	return body
}

// digest hashes the canonical form of the bundle with the covered part of its seal.
func (s sealing) digest(covered []byte) string {
	var place []byte
	if s.place != nil {
		place = canonical(s.place)
	}
	sum := sha256.New()
	for _, piece := range replace(canonical(withSeal(slices.Clone(s.outer), covered)), place, s.canonical) {
		sum.Write(piece)
	}
	return digestPrefix + hex.EncodeToString(sum.Sum(nil))
}

// withSeal puts the seal last, in place of the closing brace, so that the body is encoded only once.
func withSeal(body, seal []byte) []byte {
	return append(append(append(body[:len(body)-1], `,"seal":`...), seal...), '}')
}
