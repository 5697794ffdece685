package hotspot

import (
	"strings"

	"github.com/procwitness/procwitness/internal/observe"
)

// This file is all that is known of particular libraries.

const (
	threadClass = "java.lang.Thread"
	concurrent  = "java.util.concurrent."
	locks       = concurrent + "locks."
)

// restingFrames are the methods in which a thread is known to want nothing. One counts if it is the caller of the
// wait, with only the standard library between them, so a task that a pool runs never gets the pool's meaning.
var restingFrames = []struct {
	function string
	state    observe.TaskState
}{
	{"java.lang.ref.Reference.waitForReferencePendingList", observe.TaskChore},
	{"java.lang.ref.Reference.tryHandlePending", observe.TaskChore},
	{"java.lang.ref.ReferenceQueue.remove*", observe.TaskChore},
	{"java.lang.VirtualThread.takeVirtualThreadListToUnblock", observe.TaskChore},
	{"sun.misc.GC$Daemon.run", observe.TaskChore},
	{"sun.rmi.transport.GC$Daemon.run", observe.TaskChore},
	{"sun.rmi.transport.DGCClient$EndpointEntry$RenewCleanThread.run", observe.TaskChore},
	{"sun.net.www.http.KeepAliveCache.run", observe.TaskChore},
	{"sun.net.www.http.KeepAliveStreamCleaner.run", observe.TaskChore},
	{"com.sun.jmx.remote.internal.ServerCommunicatorAdmin$Timeout.run", observe.TaskChore},
	{"jdk.jfr.internal.PlatformRecorder.periodicTask", observe.TaskChore},

	{concurrent + "ThreadPoolExecutor.getTask", observe.TaskAwaitsWork},
	{concurrent + "ForkJoinPool.awaitWork", observe.TaskAwaitsWork},
	{concurrent + "ForkJoinPool.runWorker", observe.TaskAwaitsWork},
	{concurrent + "DelayScheduler.loop", observe.TaskAwaitsWork},
	{"java.util.TimerThread.mainLoop", observe.TaskAwaitsWork},
	{"java.awt.EventQueue.getNextEvent", observe.TaskAwaitsWork},
	{"sun.nio.fs.AbstractWatchService.take", observe.TaskAwaitsWork},
	{"sun.nio.ch.EPollPort$EventHandlerTask.run", observe.TaskAwaitsWork},
	{"org.apache.tomcat.util.threads.TaskQueue.take", observe.TaskAwaitsWork},
	{"org.apache.tomcat.util.threads.TaskQueue.poll", observe.TaskAwaitsWork},
	{"org.eclipse.jetty.util.BlockingArrayQueue.take", observe.TaskAwaitsWork},
	{"org.eclipse.jetty.util.BlockingArrayQueue.poll", observe.TaskAwaitsWork},
	{"org.eclipse.jetty.util.thread.ReservedThreadExecutor$ReservedThread.*Wait*", observe.TaskAwaitsWork},
	{"org.eclipse.jetty.util.thread.ReservedThreadExecutor$ReservedThread.waitForTask", observe.TaskAwaitsWork},
	{"*.netty.util.concurrent.*EventExecutor.takeTask", observe.TaskAwaitsWork},
	{"*.netty.util.HashedWheelTimer$Worker.waitForNextTick", observe.TaskAwaitsWork},
	{"org.jboss.threads.EnhancedQueueExecutor$PoolThreadNode.park", observe.TaskAwaitsWork},
	{"org.quartz.simpl.SimpleThreadPool$WorkerThread.run", observe.TaskAwaitsWork},
	{"org.quartz.core.QuartzSchedulerThread.run", observe.TaskAwaitsWork},
	{"com.lmax.disruptor.*WaitStrategy.waitFor", observe.TaskAwaitsWork},
	{"kotlinx.coroutines.scheduling.CoroutineScheduler$Worker.park", observe.TaskAwaitsWork},
	{"akka.actor.LightArrayRevolverScheduler.waitNanos", observe.TaskAwaitsWork},

	{"org.apache.catalina.core.StandardServer.await", observe.TaskAwaitsEnd},
	{"org.eclipse.jetty.util.thread.QueuedThreadPool.join", observe.TaskAwaitsEnd},
	{"*.awaitShutdown", observe.TaskAwaitsEnd},
	{"io.grpc.internal.ServerImpl.awaitTermination", observe.TaskAwaitsEnd},
	{"io.quarkus.runtime.ApplicationLifecycleManager.waitForExit", observe.TaskAwaitsEnd},
	{"org.springframework.boot.SpringApplication$KeepAlive.*", observe.TaskAwaitsEnd},
}

// endObjects are the classes whose monitor is waited on until a server closes.
var endObjects = []string{"*.netty.channel.AbstractChannel$CloseFuture"}

// The native methods in which a thread waits inside the JVM.
var (
	parkFrames  = []string{"*.misc.Unsafe.park"}
	sleepFrames = []string{"java.lang.Thread.sleep*"}
	waitFrames  = []string{"java.lang.Object.wait*"}
)

// reaperFrames wait for every child, whether or not the program cares for its end.
var reaperFrames = []string{"java.lang.*Process*.waitForProcessExit*"}

// taskFrames run a task that was given to a pool.
var taskFrames = []string{
	"*ThreadPoolExecutor.runWorker", concurrent + "ForkJoinTask.doExec", "*ThreadPool.runJob", "*.safeExecute",
}

// meaning is what the tables say of a method.
type meaning struct {
	state           observe.TaskState
	known, runsTask bool
}

func meaningOf(function string) meaning {
	for _, resting := range restingFrames {
		if matches(function, resting.function) {
			return meaning{state: resting.state, known: true}
		}
	}
	return meaning{runsTask: matches(function, taskFrames...)}
}

// What a thread does with a queue.
var (
	takeFrames = []string{concurrent + "*Queue.take", concurrent + "*Queue.poll", concurrent + "*Deque.take*", concurrent + "*Deque.poll*"}
	putFrames  = []string{concurrent + "*Queue.put", concurrent + "*Queue.offer", concurrent + "*Deque.put*", concurrent + "*Deque.offer*"}
)

func isLibrary(class string) bool {
	return matches(class, "java.*", "javax.*", "jdk.*", "sun.*", "com.sun.*", "*"+lambdaMark)
}

// matches reports whether a name fits one of the patterns, in which a star stands for any text.
func matches(name string, patterns ...string) bool {
	for _, pattern := range patterns {
		if matchesOne(name, pattern) {
			return true
		}
	}
	return false
}

func matchesOne(name, pattern string) bool {
	part, pattern, more := strings.Cut(pattern, "*")
	name, fits := strings.CutPrefix(name, part)
	if !more {
		return fits && name == ""
	}
	for fits {
		if part, pattern, more = strings.Cut(pattern, "*"); !more {
			return strings.HasSuffix(name, part)
		}
		_, name, fits = strings.Cut(name, part)
	}
	return false
}
