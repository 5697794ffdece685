// Scenes puts its goroutines in the state that its first argument names, and then prints "ready". It builds with Go 1.18.
package main

import (
	"bytes"
	"context"
	"database/sql"
	"database/sql/driver"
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

func sleepNear(mu *sync.Mutex, length time.Duration, then func()) {
	time.Sleep(length)
	then()
	kept = mu
}

func waitBehind(holding func()) {
	l := newLedger()
	go keep(l, holding)
	await("main.keep", 1)
	go readyWhen("post(", 1)
	l.post()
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

//go:noinline
func (l *ledger) settle(each func()) {
	l.rw.RLock()
	defer l.rw.RUnlock()
	each()
}

// abandon starts goroutines that wait on what nothing else keeps. The stack of the one that makes them ends with it.
func abandon(count int, start func(), functions ...string) {
	for i := 0; i < count; i++ {
		go start()
	}
	for _, function := range functions {
		await(function, count)
	}
}

func load(rows chan int, done chan struct{}) {
	<-rows
	close(done)
}

func offer(ctx context.Context, c chan int) {
	select {
	case c <- 1:
	case <-ctx.Done():
	}
}

// often calls a function in a new goroutine, again and again.
func often(pause time.Duration, f func()) {
	go func() {
		for ; ; time.Sleep(pause) {
			go f()
		}
	}()
}

func get(client *http.Client, address string) {
	if response, err := client.Get("http://" + address); err == nil {
		io.Copy(io.Discard, response.Body)
		response.Body.Close()
	}
}

// table is a driver for database/sql with endless rows.
type table struct{ driver.Conn }

func (table) Open(string) (driver.Conn, error)                  { return table{}, nil }
func (table) Query(string, []driver.Value) (driver.Rows, error) { return table{}, nil }
func (table) Columns() []string                                 { return nil }
func (table) Next([]driver.Value) error                         { return nil }
func (table) Close() error                                      { return nil }

func database(size int) *sql.DB {
	sql.Register("table", table{})
	db, _ := sql.Open("table", "")
	db.SetMaxOpenConns(size)
	return db
}

//go:noinline
func query(ctx context.Context, db *sql.DB, while func()) {
	if rows, err := db.QueryContext(ctx, ""); err == nil {
		defer rows.Close()
		while()
	}
}

var (
	limited   = &http.Client{Transport: &http.Transport{MaxConnsPerHost: 2}}
	global    = make(chan int, 2)
	callbacks = struct {
		sync.Mutex
		pending []chan int
	}{}
)

// batched waits for a reply, while the only other pointer to its channel is copied from one new slice to the next.
func batched() {
	reply := make(chan int)
	callbacks.Lock()
	callbacks.pending = append([]chan int{reply}, callbacks.pending...)
	callbacks.Unlock()
	<-reply
}

func flushBatches() {
	for range time.Tick(150 * time.Millisecond) {
		callbacks.Lock()
		batch := callbacks.pending
		callbacks.pending = nil
		callbacks.Unlock()
		for _, reply := range batch {
			reply <- 1
		}
	}
}

// circulate passes the only pointer to the channel of a waiter from one goroutine to another, for ever.
func circulate() {
	there, back, c := make(chan chan int), make(chan chan int), make(chan int)
	pass := func(from, to chan chan int) {
		for c := range from {
			time.Sleep(time.Millisecond)
			to <- c
		}
	}
	go work(c)
	go pass(there, back)
	go pass(back, there)
	there <- c
}

// unusualWakers starts goroutines that only a timer, a finalizer, a global, or another that waits can wake.
func unusualWakers() {
	timed, finalized, chained := make(chan int), make(chan int), make(chan int)
	time.AfterFunc(time.Hour, func() { close(timed) })
	runtime.SetFinalizer(newLedger(), func(*ledger) { close(finalized) })
	cond, wg := sync.NewCond(new(sync.Mutex)), new(sync.WaitGroup)
	wg.Add(1)
	go func() { <-time.After(time.Hour); close(chained); cond.Signal(); wg.Done() }()
	go wake(cond)
	go flush(wg)
	for _, c := range []chan int{timed, finalized, chained, global} {
		go work(c)
	}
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
	"main and its worker wait for each other": func() {
		serve(nil)
		rows, done := make(chan int), make(chan struct{})
		go load(rows, done)
		go readyWhen("main.load", 1)
		<-done
		rows <- 1
	},
	"handler awaits a lost reply": func() {
		go get(http.DefaultClient, serve(func(http.ResponseWriter, *http.Request) { work(make(chan int)) }))
		await("main.work", 1)
		awaitSignal()
	},
	"locks twice": func() {
		l := newLedger()
		serve(nil)
		go keep(l, l.post)
		await("post", 1)
		go l.post()
		await("post", 2)
		awaitSignal()
	},
	"writes under its read lock": func() {
		l := newLedger()
		serve(nil)
		go l.settle(l.rewrite)
		await("rewrite", 1)
		awaitSignal()
	},
	"full channel": func() {
		jobs := make(chan int, 2)
		address := serve(func(_ http.ResponseWriter, r *http.Request) { offer(r.Context(), jobs) })
		for i := 0; i < 4; i++ {
			go get(http.DefaultClient, address)
		}
		await("main.offer", 2)
		awaitSignal()
	},
	"rows never closed": func() {
		db := database(12)
		for i := 0; i < 12; i++ {
			db.Query("")
		}
		serve(nil)
		often(5*time.Millisecond, func() { // the waiters come and go
			ctx, cancel := context.WithTimeout(context.Background(), 300*time.Millisecond)
			defer cancel()
			query(ctx, db, nap)
		})
		await("main.query", 3)
		awaitSignal()
	},
	"query inside a query": func() {
		db := database(1)
		serve(nil)
		go query(context.Background(), db, func() { query(context.Background(), db, nap) })
		await("(*DB).conn(", 1)
		awaitSignal()
	},
	"bodies never closed": func() {
		address := serve(func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "no") })
		limited.Get("http://" + address)
		limited.Get("http://" + address)
		go get(limited, address)
		await("main.get", 1)
		awaitSignal()
	},

	"leaks": func() {
		serve(nil)
		abandon(5, func() { deliver(make(chan int), 1) }, "deliver")
		abandon(3, func() { loop(context.Background(), make(chan int)) }, "main.loop")
		abandon(2, func() { wake(sync.NewCond(new(sync.Mutex))) }, "main.wake")
		abandon(1, func() {
			group := new(struct {
				sync.WaitGroup
				_ [64]byte // a smaller one shares its place with others
			})
			group.Add(1)
			flush(&group.WaitGroup)
		}, "main.flush")
		go unusualWakers()
		await("main.work", 4)
		awaitSignal()
	},
	"main waits for ever": func() {
		serve(nil)
		go func() { await("main.main", 1); fmt.Println("ready") }()
		<-make(chan int)
	},
	"slow taker of a global channel": func() {
		go func() {
			for {
				<-global
				time.Sleep(20 * time.Second)
			}
		}()
		go readyWhen("deliver", 1)
		for {
			deliver(global, 1)
		}
	},
	"lock held for a short sleep": func() { waitBehind(func() { time.Sleep(14 * time.Second) }) },
	"one of two candidates is in a short sleep": func() {
		l := newLedger()
		l.mu.Lock()
		go sleepNear(&l.mu, 14*time.Second, l.mu.Unlock)
		go sleepNear(&l.mu, time.Hour, func() {})
		go func() { await("main.sleepNear", 2); readyWhen("post(", 1) }()
		l.post()
	},
	"lock held for a long sleep": func() { waitBehind(nap) },
	"lock held over many sleeps": func() {
		waitBehind(func() {
			for {
				time.Sleep(2 * time.Second)
			}
		})
	},
	"main awaits a deadline": func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
		defer cancel()
		go readyWhen("main.untilDone", 1)
		untilDone(ctx)
	},
	"main joins a ticker's loop": func() {
		wg := new(sync.WaitGroup)
		wg.Add(1)
		go func() {
			defer wg.Done()
			for range time.Tick(time.Hour) {
			}
		}()
		go readyWhen("main.flush", 1)
		flush(wg)
	},
	"main awaits a computation": func() {
		done := make(chan int)
		go func() {
			sum := 0
			for fmt.Println("ready"); sum >= 0; {
				sum++
			}
			done <- sum
		}()
		kept = <-done
	},
	"another goroutine awaits the signal": func() {
		ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt)
		defer cancel()
		go readyWhen("main.untilDone", 1)
		untilDone(ctx)
	},
	"busy pools": func() {
		db := database(2)
		pause := func() { time.Sleep(50 * time.Millisecond) }
		address := serve(func(http.ResponseWriter, *http.Request) { pause() })
		for i := 0; i < 200; i++ {
			go func() {
				for {
					query(context.Background(), db, pause)
				}
			}()
			go func() {
				for {
					get(limited, address)
				}
			}()
		}
		awaitSignal()
	},
	"busy server": func() {
		l, db, jobs := newLedger(), database(3), make(chan chan int)
		go unusualWakers()
		go circulate()
		go flushBatches()
		for i := 0; i < 4; i++ {
			go func() {
				for reply := range jobs {
					keep(l, runtime.Gosched)
					reply <- len(make([]byte, 64<<10+len(l.name)))
				}
			}()
		}
		often(2*time.Millisecond, batched)
		address := serve(func(_ http.ResponseWriter, r *http.Request) {
			reply, wg := make(chan int), new(sync.WaitGroup)
			wg.Add(1)
			go func() { defer wg.Done(); query(r.Context(), db, runtime.Gosched) }()
			jobs <- reply
			<-reply
			wg.Wait()
		})
		often(3*time.Millisecond, func() { get(http.DefaultClient, address) })
		awaitSignal()
	},
	"at rest": func() {
		jobs, cond := make(chan int), sync.NewCond(new(sync.Mutex))
		kept = []interface{}{jobs, cond}
		for i := 0; i < 4; i++ {
			go work(jobs)
			go loop(context.Background(), jobs)
		}
		go wake(cond)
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

	"crowd that moves": func() {
		l := newLedger()
		var begun sync.WaitGroup
		for i := 0; i < 20000; i++ {
			begun.Add(1)
			go func() {
				for begun.Done(); ; {
					keep(l, func() { time.Sleep(20 * time.Millisecond) })
				}
			}()
		}
		begun.Wait()
		fmt.Println("ready")
		nap()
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
