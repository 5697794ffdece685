package generated

// healthy are the scenarios with no fault. Most look like one of the faults at any single moment.
var healthy = []scenario{
	{"a server at rest", inOneProcess(func(t *thread) { t.serve(t.listen()) })},
	{"a pool at rest", inOneProcess(func(t *thread) { t.repeat(opTake.of(t.idleQueue())) })},
	{"a lock changes hands between threads", inOneProcess((*thread).contend)},
	{"a full queue moves", inOneProcess((*thread).feedSlowWorkers)},
	{"workers take turns to accept", inOneProcess((*thread).takeTurns)},
	{"a file lock changes hands", contendedFile},
	{"a slow pipeline flows", slowPipeline},
	{"a slow transfer flows", slowTransfer},
	{"a slow server answers", slowServer},
	{"a long poll", longPoll},
	{"a logger waits for a quiet server's output", quietPipe},
}

func inOneProcess(build func(*thread)) func(*Plan) *thread {
	return func(p *Plan) *thread {
		t := p.newProcess()
		build(t)
		return t
	}
}

// turn is one round of a thread that shares a lock. It pauses without the lock, so that a waiter gets it.
func (p *Plan) turn(take, release *op, lock string) []step {
	return []step{take.of(lock), p.sleep(10, 60), release.of(lock), p.sleep(2, 5)}
}

// contend makes the thread share a lock with others, and do all its work under it.
func (t *thread) contend() {
	l := t.newLock()
	for _, rival := range []*thread{t, t.newThread(t.plan.between(1, 4))} {
		rival.work(t.plan.turn(l.lock, l.unlock, l.name)...)
	}
}

func (t *thread) feedSlowWorkers() {
	queue := t.declare(varQueue, "queue")
	t.newThread(t.plan.between(1, 3)).work(opTake.of(queue), t.plan.sleep(30, 120))
	t.work(opPut.of(queue))
}

// takeTurns has a pool in which one worker accepts, and the others wait for its lock.
func (t *thread) takeTurns() {
	p := t.plan
	l, door, workers := t.newLock(), t.listen(), t.newThread(p.between(1, 5))
	workers.repeat(l.lock.of(l.name), opAccept.of(p.name("client"), door.name), l.unlock.of(l.name))
	t.blockIn(opCall.of(workers.name))
}

func contendedFile(p *Plan) (t *thread) {
	file := p.newLockFile()
	for range p.between(2, 4) {
		t = p.newProcess()
		t.work(p.turn(file.lock, file.unlock, t.open(file))...)
	}
	return t
}

func slowPipeline(p *Plan) *thread {
	writer, reader := p.newProcess(), p.newProcess()
	writeEnd, readEnd, top := p.pipe(writer, reader)
	if p.oneIn(3) {
		p.tell("the writer is the slow one")
		writer.work(opWrite.of(writeEnd), p.sleep(20, 150))
		reader.work(opRead.of(readEnd))
	} else {
		writer.work(opWrite.of(writeEnd))
		reader.work(opRead.of(readEnd), p.sleep(20, 150))
	}
	return pick(p, writer, reader, top)
}

func slowTransfer(p *Plan) *thread {
	sender, receiver := p.newProcess(), p.newProcess()
	door := receiver.listen()
	sender.work(opSendBlock.of(sender.connect(door)))
	receiver.work(opReceive.of(receiver.accept(door)), p.sleep(10, 60))
	return pick(p, sender, sender, receiver)
}

func slowServer(p *Plan) *thread {
	server, client := p.newProcess(), p.newProcess()
	door := server.listen()
	conn := server.accept(door)
	server.work(opReceive.of(conn), p.sleep(30, 200), opSend.of(conn))
	candidates := []*thread{client, client, server}
	if p.oneIn(2) {
		p.tell("through a proxy")
		proxy := p.newProcess()
		back := proxy.connect(door)
		door = proxy.listen()
		front := proxy.accept(door)
		proxy.work(opReceive.of(front), opSend.of(back), opReceive.of(back), opSend.of(front))
		candidates = append(candidates, proxy)
	}
	conn = client.connect(door)
	client.work(opSend.of(conn), opReceive.of(conn))
	return pick(p, candidates...)
}

// longPoll has a server that has read a request, and will answer when it has news. It still accepts.
func longPoll(p *Plan) *thread {
	server, client := p.newProcess(), p.newProcess()
	door := server.listen()
	client.askInVain(door)
	server.do(opReceive.of(server.accept(door)))
	server.serve(door)
	return pick(p, client, client, server)
}

func quietPipe(p *Plan) *thread {
	server, logger := p.newProcess(), p.newProcess()
	writeEnd, readEnd, top := p.pipe(server, logger)
	server.do(opWrite.of(writeEnd))
	server.serve(server.listen(), opWrite.of(writeEnd))
	logger.do(opRead.of(readEnd))
	logger.repeat(opRead.of(readEnd))
	return pick(p, logger, top)
}
