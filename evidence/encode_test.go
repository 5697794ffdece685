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
	got, threads, gotErr := encodeToSeal(b)
	if err != nil || gotErr != nil || threads.canonical == nil || !bytes.Equal(got, want) {
		t.Fatalf("the bytes differ: %v, %v", err, gotErr)
	}
	if !bytes.Equal(canonicalWith(got, threads), canonical(want)) {
		t.Error("the canonical forms differ")
	}
}
