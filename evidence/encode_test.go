package evidence

import (
	"bytes"
	"fmt"
	"testing"
)

func TestManyThreadsAreEncodedAsFewAre(t *testing.T) {
	b := &Bundle{Related: []Related{{Threads: []Thread{{TID: 1}}}}}
	for i := range manyThreads + 1 {
		b.Threads = append(b.Threads, Thread{PID: 1, TID: i, Name: fmt.Sprint("é\x01<", i), Status: map[string]Status{"b": StatusOK, "a": StatusOK}})
	}
	want, err := encode(b)
	got, gotErr := encodeToSeal(b)
	if err != nil || gotErr != nil || got.canonical == nil || !bytes.Equal(got.body(), want) {
		t.Fatalf("the bytes differ: %v, %v", err, gotErr)
	}
	if seal := []byte("{}"); got.digest(seal) != digestPrefix+hexSHA256(canonical(withSeal(want, seal))) {
		t.Error("the canonical forms differ")
	}
}
