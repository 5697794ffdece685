"""A Go service opens its metrics port, and then tries for ever to lock a PID file that an older instance still has."""
from _common import stays
from lab import Truth, waits_in

GROUP, NEEDS = "runtime", []
SOURCE = """package main

import (
	"net"
	"os"
	"syscall"
	"time"
)

func main() {
	metrics, _ := net.Listen("tcp", "127.0.0.1:9100")
	go metrics.Accept()
	file, _ := os.Open("service.pid")
	for syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil {
		time.Sleep(127 * time.Millisecond)
	}
}
"""


def make(lab):
    older = lab.start("flock", "--no-fork", "service.pid", "sleep", 600)
    lab.until(lambda: waits_in(older.pid, "nanosleep"))
    service = lab.start(lab.build("service.go", SOURCE))
    stays(service, seconds=0.5)
    return Truth(service.pid, "stuck", culprits=[older.pid], says=[r"service\.pid"])
