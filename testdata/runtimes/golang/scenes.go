// Scenes puts its goroutines in the state that its first argument names, and then prints "ready". It builds with Go 1.18.
package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"
)

type ledger struct {
	name string
	mu   sync.Mutex
	rw   sync.RWMutex
}

var kept interface{}

func newLedger() *ledger {
	l := &ledger{name: "ledger"}
	kept = l
	return l
}

func dump() []byte {
	all := make([]byte, 4<<20)
	return all[:runtime.Stack(all, true)]
}

// await returns once count goroutines are parked under a function.
func await(function string, count int) {
	for ; ; time.Sleep(5 * time.Millisecond) {
		parked := 0
		for _, g := range bytes.Split(dump(), []byte("\n\n")) {
			frames, _, _ := bytes.Cut(g, []byte("created by"))
			if bytes.Contains(frames, []byte(function)) && !bytes.Contains(g, []byte("[runn")) {
				parked++
			}
		}
		if parked >= count {
			return
		}
	}
}

func readyWhen(function string, count int) {
	await(function, count)
	fmt.Println("ready")
}

func serve(handler http.HandlerFunc) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	go http.Serve(listener, handler)
	await("Accept", 1)
	return listener.Addr().String()
}

func awaitSignal() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, os.Interrupt)
	go readyWhen("main.awaitSignal(", 1)
	<-stop
}

func (l *ledger) post()            { l.mu.Lock(); l.mu.Unlock() }
func (l *ledger) audit()           { l.rw.RLock(); l.rw.RUnlock() }
func (l *ledger) rewrite()         { l.rw.Lock(); l.rw.Unlock() }
func deliver[T any](c chan T, v T) { c <- v }
func flush(wg *sync.WaitGroup)     { wg.Wait() }
func nap()                         { time.Sleep(time.Hour) }

func work(jobs chan int) {
	for range jobs {
	}
}

func untilDone(ctx context.Context) { <-ctx.Done() }

func loop(ctx context.Context, jobs chan int) {
	for {
		select {
		case <-ctx.Done():
		case <-jobs:
		}
	}
}

func wake(c *sync.Cond) {
	c.L.Lock()
	c.Wait()
}

//go:noinline
func descend(depth int, c chan int) int {
	if depth == 0 {
		return <-c
	}
	return descend(depth-1, c) + 1
}

//go:noinline
func keep(l *ledger, while func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	while()
}

// update speaks just enough of PostgreSQL's protocol to change a row.
func update(address string) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		panic(err)
	}
	ask := func(kind, body string) {
		length := make([]byte, 4)
		binary.BigEndian.PutUint32(length, uint32(4+len(body)))
		io.WriteString(conn, kind+string(length)+body)
		for all, buf := "", make([]byte, 4096); !strings.HasSuffix(all, "Z\x00\x00\x00\x05I"); {
			n, err := conn.Read(buf)
			if err != nil {
				os.Exit(0)
			}
			all += string(buf[:n])
		}
	}
	ask("", "\x00\x03\x00\x00user\x00postgres\x00\x00")
	ask("Q", "update accounts set balance = 1 where id = 1\x00")
}

var scenes = map[string]func(){
	// Every kind of wait. It writes its own dump to a file.
	"zoo": func() {
		l, wg, jobs := newLedger(), new(sync.WaitGroup), make(chan int)
		serve(nil)
		l.mu.Lock()
		l.rw.RLock()
		wg.Add(1)
		for i := 0; i < 3; i++ {
			go l.post()
			go work(jobs)
			go l.rewrite()
		}
		await("rewrite", 3)
		go l.audit()
		go flush(wg)
		go nap()
		go loop(context.Background(), jobs)
		go wake(sync.NewCond(new(sync.Mutex)))
		go deliver(make(chan string), os.Getenv("SECRET"))
		go descend(40, jobs)
		for _, function := range []string{"audit", "flush", "nap", "main.loop", "wake", "deliver", "descend"} {
			await(function, 1)
		}
		await("post", 3)
		await("main.work", 3)
		// The age of a wait shows only once several collections have seen it.
		for i := 0; i < 3; i++ {
			runtime.GC()
			go nap()
			await("nap", i+2)
		}
		os.WriteFile(os.Args[2], dump(), 0o600)
		fmt.Println("ready")
		select {}
	},

	"send to nobody": func() {
		serve(nil)
		go readyWhen("deliver", 1)
		deliver(make(chan int), 1)
	},
	"missing Done": func() {
		serve(nil)
		var wg sync.WaitGroup
		wg.Add(1)
		go func() { await("flush", 1); fmt.Println("ready") }()
		flush(&wg)
	},
	"wait before reading": func() {
		serve(nil)
		wg, results := new(sync.WaitGroup), make(chan int)
		for i := 0; i < 3; i++ {
			wg.Add(1)
			go func() { defer wg.Done(); deliver(results, 1) }()
		}
		go readyWhen("deliver", 3)
		flush(wg)
		work(results)
	},
	"handlers behind a lock": func() {
		l := newLedger()
		l.mu.Lock()
		address := serve(func(http.ResponseWriter, *http.Request) { l.post() })
		go func() { // more keep coming
			for ; ; time.Sleep(20 * time.Millisecond) {
				if conn, err := net.Dial("tcp", address); err == nil {
					io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
					conn.Close()
				}
			}
		}()
		await("post", 3)
		awaitSignal()
	},
	"nil channel": func() {
		serve(nil)
		go work(nil)
		await("main.work", 1)
		awaitSignal()
	},
	"background context": func() {
		serve(nil)
		go untilDone(context.Background())
		await("main.untilDone", 1)
		awaitSignal()
	},
	"lock over a query": func() {
		l := newLedger()
		go keep(l, func() { update(os.Args[2]) })
		await("main.update", 1)
		go readyWhen("post", 1)
		l.post()
	},

	"at rest": func() {
		jobs := make(chan int)
		for i := 0; i < 4; i++ {
			go work(jobs)
			go loop(context.Background(), jobs)
		}
		go wake(sync.NewCond(new(sync.Mutex)))
		go nap()
		http.Get("http://" + serve(func(http.ResponseWriter, *http.Request) {}))
		awaitSignal()
	},
	"main joins its servers": func() {
		wg := new(sync.WaitGroup)
		listener, _ := net.Listen("tcp", "127.0.0.1:0")
		wg.Add(1)
		go func() { defer wg.Done(); http.Serve(listener, nil) }()
		go func() { await("Accept", 1); readyWhen("flush", 1) }()
		flush(wg)
	},
	"long line that moves": func() {
		l := newLedger()
		serve(nil)
		for i := 0; i < 500; i++ {
			go func() {
				for {
					keep(l, func() { time.Sleep(20 * time.Millisecond) })
				}
			}()
		}
		await("main.keep", 400)
		for i := 0; i < 3; i++ {
			runtime.GC()
		}
		awaitSignal()
	},
	"back pressure": func() {
		jobs := make(chan int, 2)
		go func() {
			for range jobs {
				time.Sleep(100 * time.Millisecond)
			}
		}()
		for sent := 0; ; sent++ {
			if deliver(jobs, 0); sent == 3 {
				fmt.Println("ready")
			}
		}
	},
	"under load": func() {
		l, jobs := newLedger(), make(chan chan int)
		go func() {
			for reply := range jobs {
				keep(l, func() { time.Sleep(2 * time.Millisecond) })
				reply <- 1
			}
		}()
		address := serve(func(http.ResponseWriter, *http.Request) {
			reply := make(chan int)
			l.post()
			jobs <- reply
			<-reply
		})
		for i := 0; i < 8; i++ {
			go func() {
				for {
					if response, err := http.Get("http://" + address); err == nil {
						response.Body.Close()
					}
				}
			}()
		}
		awaitSignal()
	},

	"crowd": func() {
		count, _ := strconv.Atoi(os.Args[2])
		l, jobs := newLedger(), make(chan int)
		l.mu.Lock()
		var begun sync.WaitGroup
		begun.Add(count)
		for i := 0; i < count/2; i++ {
			go func() { begun.Done(); work(jobs) }()
			go func() { begun.Done(); l.post() }()
		}
		begun.Wait()
		fmt.Println("ready")
		nap()
	},
}

func main() { scenes[os.Args[1]]() }
