package generated

// addRelays puts up to two innocent waiters in front of a scenario's thread, and returns the last of them.
func (p *Plan) addRelays(t *thread) *thread {
	for range pick(p, 0, 0, 1, 1, 2) {
		var relays []func(*thread) *thread
		if !t.child {
			relays = append(relays, p.job, p.job)
		}
		// These have the thread take something before it hangs.
		if !p.Healthy() && t.language != langShell && t.stopped == "" {
			relays = append(relays, p.sibling, p.lockWaiter, p.client)
		}
		if len(relays) > 0 {
			t = pick(p, relays...)(t)
		}
	}
	return t
}

// job starts the thread's process from a new one, which waits for it to end or for its output.
func (p *Plan) job(t *thread) *thread {
	t.waitedFor, t.child = true, true
	top := p.newProcess(langShell, langShell, langC, langPython, langGo)
	p.tell("below a " + string(top.language) + " parent")
	switch {
	case top.language == langShell:
		top.blockIn(pick(p, opRun, opRun, opRunAndWait, opCapture).of(t.path, t.entry))
	case p.oneIn(3):
		_, readEnd := top.spawnWriter(t.process)
		top.blockIn(opRead.of(readEnd))
	default:
		top.blockIn(opWait.of(top.spawn(t.process, "STDIN", "STDOUT")))
	}
	return top
}

// sibling has the thread hold a lock, which a new main thread wants.
func (p *Plan) sibling(t *thread) *thread {
	p.tell("behind a sibling thread")
	l, waiter := t.newLock(), t.newThread(0)
	t.first(func() {
		t.hold(l)
		waiter.do(opAwait.of(t.reached()))
	})
	waiter.blockIn(l.lock.of(l.name))
	t.threads[len(t.threads)-1], t.main, t.copies = t, waiter, 1
	return waiter
}

// lockWaiter has the thread hold a file lock, which a new process wants.
func (p *Plan) lockWaiter(t *thread) *thread {
	p.tell("behind a file lock")
	file, waiter := p.newLockFile(), p.newProcess()
	t.first(func() {
		t.holdFile(file)
		waiter.do(opAwait.of(t.reached()))
	})
	waiter.blockIn(file.lock.of(waiter.open(file)))
	return waiter
}

// client has the thread read a request from a new process. If the thread then asks another server, it is a proxy.
func (p *Plan) client(t *thread) *thread {
	p.tell("behind a request")
	client := p.newProcess()
	client.askInVain(t.takeRequest(p.oneIn(2)))
	return client
}

// takeRequest has the thread read one request before all else. Another thread may go on accepting.
func (t *thread) takeRequest(stillAccepts bool) listener {
	door := t.listen()
	t.first(func() {
		t.do(opReceive.of(t.accept(door)))
		if stillAccepts {
			acceptor := t.newThread(1)
			acceptor.do(opAwait.of(t.reached()))
			acceptor.serve(door)
		}
	})
	return door
}
