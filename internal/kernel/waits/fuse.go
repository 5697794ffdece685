package waits

import (
	"github.com/procwitness/procwitness/internal/observe"
)

// fuseRequest returns the request whose answer a thread waits for, or nil. The thread is the one entry in the wait
// queue that is part of the request.
func (k *Kernel) fuseRequest(s sleep) *observe.FUSERequest {
	const sent = 1 << 8 // FR_SENT
	for _, start := range k.records(s, "wait_queue_entry.private") {
		own, head := k.at(s.address(start), "wait_queue_entry.entry"), k.member(s, start, "wait_queue_entry.entry.next")
		if !k.plain(head) || k.word(head, "list_head.next") != own || k.word(head, "list_head.prev") != own {
			continue
		}
		request := k.around(head, "fuse_req.waitq.head")
		opcode := k.half(request, "fuse_req.in.h.opcode")
		args := k.word(request, "fuse_req.args")
		if opcode == 0 || !k.plain(args) && args-s.sp > 8*uint64(len(s.stack)) || k.half(args, "fuse_args.opcode") != opcode {
			continue
		}
		connection := k.follow(request, "fuse_req.fm", "fuse_mount.fc") | k.follow(request, "fuse_req.chan", "fuse_chan.conn")
		if device := k.fuseDevice(connection); device != "" {
			return &observe.FUSERequest{
				Device: device, Opcode: int(opcode), ID: k.word(request, "fuse_req.in.h.unique"),
				Taken: k.word(request, "fuse_req.flags")&sent != 0,
			}
		}
	}
	return nil
}

func (k *Kernel) fuseDevice(connection uint64) string {
	return deviceName(k.half(connection, "fuse_conn.dev"))
}

// Channel says which connection a descriptor of /dev/fuse serves, and which requests were read from it and not answered.
func (k *Kernel) Channel(pid, fd int) (channel observe.FUSEChannel, known bool) {
	const fuseDevice, buckets, maxTaken = "10:229", 256, 1024
	table := k.follow(k.task(pid), "task_struct.files", "files_struct.fdt")
	if fd < 0 || fd >= int(k.half(table, "fdtable.max_fds")) {
		return channel, false
	}
	file := k.number(k.word(table, "fdtable.fd")+8*uint64(fd), 8)
	if deviceName(k.half(k.follow(file, "file.f_inode"), "inode.i_rdev")) != fuseDevice || !k.has("fuse_conn.dev") {
		return channel, false
	}
	end := k.follow(file, "file.private_data")
	connection := k.follow(end, "fuse_dev.fc") | k.follow(end, "fuse_dev.chan", "fuse_chan.conn")
	channel = observe.FUSEChannel{PID: pid, FD: fd, Device: k.fuseDevice(connection)}
	table = k.follow(end, "fuse_dev.pq.processing")
	for i, next := range k.words(table, 2*buckets) {
		head := table + 8*uint64(i)
		if i%2 == 1 || next == head || next == 0 {
			continue
		}
		nodes, _ := k.ring(head)
		for _, node := range nodes[:min(len(nodes), maxTaken-len(channel.Taken))] {
			channel.Taken = append(channel.Taken, k.word(k.around(node, "fuse_req.list"), "fuse_req.in.h.unique"))
		}
	}
	return channel, true
}
