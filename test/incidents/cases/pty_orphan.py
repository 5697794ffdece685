"""A Go shim copies a finished command's terminal until it closes, but an orphan of that command still has it open."""
import os
import re

from lab import Truth, children, waits_in

GROUP, NEEDS = "waits", []
SOURCE = """package main

import ("fmt"; "io"; "os"; "os/exec"; "syscall"; "unsafe")

func main() {
	master, _ := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	var locked, number int32
	syscall.Syscall(syscall.SYS_IOCTL, master.Fd(), syscall.TIOCSPTLCK, uintptr(unsafe.Pointer(&locked)))
	syscall.Syscall(syscall.SYS_IOCTL, master.Fd(), syscall.TIOCGPTN, uintptr(unsafe.Pointer(&number)))
	slave, _ := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	command := exec.Command("sh", os.Args[1])
	command.Stdin, command.Stdout, command.Stderr = slave, slave, slave
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	command.Run()
	slave.Close()
	io.Copy(os.Stdout, master)
}
"""


def make(lab):
    shim = lab.start(lab.build("shim.go", SOURCE), lab.write("entry.sh", "trap '' HUP\nsleep 600 &\necho started $!.\n"))
    orphan = int(lab.until(lambda: re.search(r"started (\d+)\.", (lab.dir / "log").read_text()))[1])
    lab.until(lambda: not children(shim.pid) and waits_in(shim.pid, "tty_read") and waits_in(orphan, "nanosleep"))
    return Truth(shim.pid, "stuck", culprits=[orphan], says=[os.readlink(f"/proc/{orphan}/fd/1").removeprefix("/dev/") + r"\b"])
