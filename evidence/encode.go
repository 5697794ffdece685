package evidence

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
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

// encodeToSeal gives the bytes of encode. Threads are most of a large bundle, so it encodes them in two halves at once,
// and brings them into their canonical form on the way.
func encodeToSeal(b *Bundle) (body []byte, threads knownArray, err error) {
	if len(b.Threads) < manyThreads {
		body, err = encode(b)
		return body, threads, err
	}
	var (
		parts        sync.WaitGroup
		plain, canon [2][]byte
		errs         [2]error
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
	place, placeErr := marshal(rest.Threads, threadBytes)
	outer, outerErr := encode(&rest)
	parts.Wait()
	if err := errors.Join(errs[0], errs[1], placeErr, outerErr); err != nil {
		return nil, threads, err
	}
	before, after, _ := bytes.Cut(outer, place)
	join := func(to []byte, arrays [2][]byte) []byte {
		to = append(append(to, arrays[0][:len(arrays[0])-1]...), ',')
		return append(to, arrays[1][1:]...)
	}
	body = join(append(make([]byte, 0, len(outer)+len(plain[0])+len(plain[1])+sealBytes), before...), plain)
	threads = knownArray{start: len(before), end: len(body), canonical: join(make([]byte, 0, len(canon[0])+len(canon[1])), canon)}
	return append(body, after...), threads, nil
}
