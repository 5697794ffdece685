package collector_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
)

// This collects the program's own process, and seals the bundle.
func Example() {
	if err := collectSelf(); err != nil {
		log.Fatal(err)
	}
	// Output: a sealed bundle of this process: true
}

func collectSelf() error {
	dir, err := os.MkdirTemp("", "budget") // without one, the leak budget is the host's
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	c, err := collector.New(collector.Config{RuntimeDir: dir})
	if err != nil {
		return err
	}
	defer c.Close()
	return c.Collect(context.Background(), collector.Request{PID: os.Getpid()}, func(b *evidence.Bundle) (string, error) {
		data, err := evidence.BuiltinContract().Seal(b, nil)
		if err != nil {
			return "", err
		}
		verified, err := evidence.Verify(data, evidence.VerifyOptions{})
		if err != nil {
			return "", err
		}
		fmt.Println("a sealed bundle of this process:", verified.Subject.PID == os.Getpid())
		return b.Seal.Digest, nil
	})
}

func ExampleRequest_Validate() {
	fmt.Println(collector.Request{Pod: "shop/web-0"}.Validate())
	fmt.Println(collector.Request{Unit: "nginx", TID: 7}.Validate())
	// Output:
	// <nil>
	// a TID goes with the PID of its process
}
