package evidence

import (
	"fmt"
	"testing"

	"github.com/go-json-experiment/json"
)

// BenchmarkSeal has plain encoding of the same bundle beside it, which is the least that a seal costs.
func BenchmarkSeal(b *testing.B) {
	for _, threads := range []int{1, 1000, 10000} {
		bundle := stuck(threads)
		data := must(BuiltinContract().Seal(bundle, nil))
		for _, step := range []struct {
			name string
			run  func() error
		}{
			{"encode", func() error { _, err := json.Marshal(bundle); return err }},
			{"seal", func() error { bundle.Seal = nil; _, err := BuiltinContract().Seal(bundle, nil); return err }},
			{"verify", func() error { _, err := Verify(data, VerifyOptions{}); return err }},
			{"handoff", func() error { _, err := NewHandoff(bundle, HandoffOptions{}); return err }},
		} {
			b.Run(fmt.Sprint(step.name, "/", threads), func(b *testing.B) {
				b.SetBytes(int64(len(data)))
				b.ReportAllocs()
				for b.Loop() {
					if err := step.run(); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

func BenchmarkLoadContract(b *testing.B) {
	for b.Loop() {
		loadReleased(currentContract)
	}
}
