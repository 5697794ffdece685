package generated

import "strconv"

// addDistractions gives a process threads and peers that have nothing to do with the scenario.
func (proc *process) addDistractions() {
	if proc.language == langShell || proc.exits {
		return
	}
	p := proc.plan
	choices, keepAlive := []func(){proc.addTicker}, []func(){proc.addTicker, proc.addSignalHandler}
	if !proc.neverServes {
		choices = append(choices, proc.addListener, proc.addIdlePool, proc.addIdleConnection)
		keepAlive = append(keepAlive, proc.addListener)
	}
	if !proc.waitedFor {
		choices = append(choices, proc.addContention, proc.addPipeline)
	}
	for range pick(p, 0, 0, 1, 1, 2, 3) {
		pick(p, choices...)()
	}
	// Go's runtime ends a program whose goroutines all wait for each other. Real ones have one of these.
	if proc.language == langGo {
		pick(p, keepAlive...)()
	}
}

func (proc *process) addTicker() { proc.newThread(1).repeat(proc.plan.sleep(50, 2000)) }

func (proc *process) addListener() { proc.newThread(1).serve(proc.listen()) }

func (proc *process) addSignalHandler() { proc.newThread(1).blockIn(opAwaitSignal.of()) }

func (proc *process) addContention() { proc.newThread(1).contend() }

// idleQueue returns an empty queue with workers. A client, or the clock, will bring them work.
func (proc *process) idleQueue() string {
	p := proc.plan
	queue, feeder := proc.declare(varQueue, "queue"), proc.newThread(1)
	if p.oneIn(3) {
		feeder.repeat(p.sleep(3_600_000, 7_200_000), opPut.of(queue))
	} else {
		feeder.serve(proc.listen(), opPut.of(queue))
	}
	proc.newThread(pick(p, 1, 2, 4, 8, 33)).repeat(opTake.of(queue))
	return queue
}

func (proc *process) addIdlePool() {
	p := proc.plan
	if proc.language != langPython || p.oneIn(2) {
		proc.idleQueue()
		return
	}
	size := strconv.Itoa(p.between(1, 6))
	pool := proc.declare(varExecutor, "pool", size)
	proc.setup = append(proc.setup, opWarmUp.of(pool, size))
	proc.newThread(1).serve(proc.listen(), opSubmit.of(p.name("future"), pool, "int"))
}

// addIdleConnection makes the process the server or the client of a connection whose one request has been answered.
// The client keeps the connection for later, or waits on it as a subscriber.
func (proc *process) addIdleConnection() {
	p := proc.plan
	server, client := proc.newThread(1), p.newProcess(langC)
	if p.oneIn(2) {
		server, client = client, server
	}
	door := server.listen()
	served, conn := server.accept(door), client.connect(door)
	server.do(opReceive.of(served), opSend.of(served))
	client.do(opSend.of(conn), opReceive.of(conn))
	if p.oneIn(2) {
		server.serve(door)
		client.blockIn(opReceive.of(conn))
	} else {
		server.blockIn(opReceive.of(served))
		client.repeat(p.sleep(3_600_000, 7_200_000))
	}
}

// addPipeline has a thread keep a pipe full, which a child reads slowly.
func (proc *process) addPipeline() {
	p := proc.plan
	writer, reader := proc.newThread(1), p.newProcess(langC)
	writer.work(opWrite.of(writer.spawnReader(reader.process)))
	reader.work(opRead.of("STDIN"), p.sleep(20, 150))
}
