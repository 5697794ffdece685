// Command gowait waits as ordinary Go programs do: gowait flock FILE..., run COMMAND..., get PORT or serve.
package main

import (
	"log"
	"net/http"
	"os"
	"os/exec"
	"syscall"
)

func main() {
	switch args := os.Args[2:]; os.Args[1] {
	case "flock":
		for _, name := range args {
			fd, err := syscall.Open(name, syscall.O_CREAT|syscall.O_RDWR, 0o600)
			if err == nil {
				err = syscall.Flock(fd, syscall.LOCK_EX)
			}
			if err != nil {
				log.Fatal(err)
			}
		}
	case "run":
		log.Fatal(exec.Command(args[0], args[1:]...).Run())
	case "get":
		_, err := http.Get("http://127.0.0.1:" + args[0])
		log.Fatal(err)
	case "serve":
		log.Fatal(http.ListenAndServe("127.0.0.1:0", nil))
	}
}
