package golang

import "github.com/procwitness/procwitness/internal/native/memory"

// layout holds the offsets of the fields that every reading needs.
type layout struct {
	// Of runtime.g. size covers these fields.
	size, stack, sp, pc, self, syscallSP, syscallPC, status, id, since, reason uint64
	startPC, creator, thread, waiting, turn, preempt, deferred                 uint64
	// g.timer, and its when.
	timer, due uint64
	// Of m, _defer, sudog, hchan and pollDesc.
	tid, deferFunction, deferLink                             uint64
	waiter, previous, next, element, waitLink, channel        uint64
	elementType, queued, capacity, senders                    uint64
	fd, reader, writer, readDeadline, writeDeadline, pollSelf uint64
	// Of moduledata. The end of data, bss and noptrbss follows each.
	data, bss, plainBSS, types, funcData, nextModule uint64
}

func readLayout(mem *memory.View, types *reflection) (l layout, err error) {
	sudog := "sudog"
	if types.minor >= 28 {
		sudog = "waitingG"
	}
	var sched uint64
	err = types.describe(mem, "runtime", fields{
		"g.stack": &l.stack, "g.sched": &sched, "gobuf.sp": &l.sp, "gobuf.pc": &l.pc, "gobuf.g": &l.self,
		"g.syscallsp": &l.syscallSP, "g.syscallpc": &l.syscallPC, "g.atomicstatus": &l.status, "g.goid": &l.id,
		"g.waitsince": &l.since, "g.waitreason": &l.reason, "g.startpc": &l.startPC, "g.gopc": &l.creator, "g.m": &l.thread,
		"g.waiting": &l.waiting, "g.trackingSeq": &l.turn, "g.preempt": &l.preempt, "g._defer": &l.deferred,
		"g.timer": &l.timer, "timer.when": &l.due, "m.procid": &l.tid, "_defer.fn": &l.deferFunction, "_defer.link": &l.deferLink,
		sudog + ".g": &l.waiter, sudog + ".prev": &l.previous, sudog + ".next": &l.next, sudog + ".elem": &l.element,
		sudog + ".waitlink": &l.waitLink, sudog + ".c": &l.channel,
		"hchan.elemtype": &l.elementType, "hchan.qcount": &l.queued, "hchan.dataqsiz": &l.capacity, "hchan.sendq": &l.senders,
		"pollDesc.fd": &l.fd, "pollDesc.rg": &l.reader, "pollDesc.wg": &l.writer, "pollDesc.rd": &l.readDeadline,
		"pollDesc.wd": &l.writeDeadline, "pollDesc.self": &l.pollSelf,
		"moduledata.data": &l.data, "moduledata.bss": &l.bss, "moduledata.noptrbss": &l.plainBSS, "moduledata.types": &l.types,
		"moduledata.gofunc": &l.funcData, "moduledata.next": &l.nextModule,
	})
	l.sp, l.pc, l.self = sched+l.sp, sched+l.pc, sched+l.self
	l.size = 8 + max(l.stack+8, l.sp, l.pc, l.self, l.syscallSP, l.syscallPC, l.status, l.id, l.since, l.reason,
		l.startPC, l.creator, l.thread, l.waiting, l.turn, l.preempt)
	return l, err
}
