// Package listing converts between the API's listings and the store's, for the daemon and for its offline reader.
package listing

import (
	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/internal/request"
	"github.com/procwitness/procwitness/internal/service/store"
)

// Query returns a client's query as the store takes it.
func Query(q client.Query) store.Query {
	return store.Query{After: q.After, Limit: q.Limit, Match: func(e *store.Entry) bool { return request.Selects(q, (*client.Entry)(e)) }}
}

// Page returns a page of the store as a client gets it.
func Page(page store.Page) client.Page {
	answer := client.Page{Next: page.Next, More: page.More, Removed: page.Removed, Reset: page.Reset}
	for _, e := range page.Bundles {
		answer.Bundles = append(answer.Bundles, client.Entry(e))
	}
	return answer
}
