package client_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"github.com/procwitness/procwitness/client"
)

// This lists what a daemon has stored. With no Remote, the client asks the daemon of this host.
func ExampleClient_List() {
	socket, stop := standInDaemon(`{"bundles": [{"name": "backup", "kind": "file_lock"}], "next": "1"}`)
	defer stop()

	c, err := client.New(client.Config{Remote: socket})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer c.Close()
	page, err := c.List(context.Background(), client.Query{Origin: "rule"})
	if err != nil {
		fmt.Println(err)
		return
	}
	for _, entry := range page.Bundles {
		fmt.Println(entry.Name, entry.Kind)
	}
	// Output: backup file_lock
}

// standInDaemon gives one answer to every request.
func standInDaemon(answer string) (socket string, stop func()) {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	socket = filepath.Join(dir, "api.sock")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, answer) })}
	go func() { _ = server.Serve(listener) }()
	return socket, func() {
		_ = server.Close()
		_ = os.RemoveAll(dir)
	}
}
