package golang

import "github.com/procwitness/procwitness/internal/observe"

// knownFrame is what a function of the standard library says about the wait below it.
type knownFrame struct {
	state observe.TaskState
	what  string
	// semaphore is how far into its object the semaphore lies on which it sleeps.
	semaphore uint64
}

const waitGroup, writeLock = "a sync.WaitGroup", "sync.(*RWMutex).Lock"

// knownFrames are matched up to the first frame of the program, and the outermost match counts.
var knownFrames = map[string]knownFrame{
	"sync.(*Mutex).Lock":     {state: observe.TaskLocked, what: "a sync.Mutex", semaphore: 4},
	"sync.(*Mutex).lockSlow": {state: observe.TaskLocked, what: "a sync.Mutex", semaphore: 4},
	writeLock:                {state: observe.TaskLocked, what: "a sync.RWMutex to write", semaphore: 8},
	"sync.(*RWMutex).RLock":  {state: observe.TaskLocked, what: "a sync.RWMutex to read", semaphore: 12},
	"sync.(*WaitGroup).Wait": {state: observe.TaskJoins, what: waitGroup, semaphore: 8},
	// Whoever has the descriptor is in a wait of its own, which says whether all is well.
	"internal/poll.(*fdMutex).rwlock": {state: observe.TaskAwaitsWork, what: "its turn on a descriptor"},
}

// knownSelects are the functions whose select is never a wait for work.
var knownSelects = map[string]knownFrame{
	"database/sql.(*DB).conn":               {state: observe.TaskLocked, what: "a connection of a database/sql pool"},
	"net/http.(*persistConn).roundTrip":     {what: "an HTTP response"},
	"net/http.(*http2ClientConn).roundTrip": {what: "an HTTP response"},
	"net/http.(*http2ClientConn).RoundTrip": {what: "an HTTP response"},
	"net/http.(*Transport).getConn":         {what: "an HTTP connection"},
	"io.(*pipe).write":                      {what: "the reader of an io.Pipe"},
}

// requestFrames are those under which a goroutine serves one request, and so never waits for work.
var requestFrames = []string{
	"net/http.serverHandler.ServeHTTP", "net/http.(*http2serverConn).runHandler", "net/rpc.(*service).call",
	"golang.org/x/net/http2.(*serverConn).runHandler", "google.golang.org/grpc.(*Server).processUnaryRPC",
}
