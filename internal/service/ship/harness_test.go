package ship

import (
	"bytes"
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/service/memory"
	"github.com/procwitness/procwitness/internal/service/store"
	"github.com/procwitness/procwitness/test/lab"
)

// fakeS3 is a server that can fail in ways that a real one cannot be asked to. Like a real one, it
// overwrites unless it is told not to.
type fakeS3 struct {
	mu      sync.Mutex
	objects map[string][]byte
	writes  int
	// intercept answers a request instead if it returns true. It may call put.
	intercept func(w http.ResponseWriter, r *http.Request, put func() int) bool
}

func (f *fakeS3) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	put := func() int {
		f.mu.Lock()
		defer f.mu.Unlock()
		key := strings.TrimPrefix(r.URL.Path, "/evidence/")
		if err != nil || r.Method != http.MethodPut {
			return http.StatusForbidden
		}
		if f.objects[key] != nil && r.Header.Get("If-None-Match") == "*" {
			return http.StatusPreconditionFailed
		}
		f.objects[key] = body
		f.writes++
		return http.StatusOK
	}
	f.mu.Lock()
	intercept := f.intercept
	f.mu.Unlock()
	if intercept == nil || !intercept(w, r, put) {
		w.WriteHeader(put())
	}
}

func (f *fakeS3) set(intercept func(http.ResponseWriter, *http.Request, func() int) bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.intercept = intercept
}

func unavailable(w http.ResponseWriter, _ *http.Request, _ func() int) bool {
	w.WriteHeader(http.StatusServiceUnavailable)
	return true
}

// rig is a real store that ships to a fakeS3 over TLS.
type rig struct {
	*testing.T
	s3       *fakeS3
	config   Config
	options  Options
	registry *prometheus.Registry
	logMu    sync.Mutex
	log      bytes.Buffer
	made     int
}

func newRig(t *testing.T, keep store.Retention) *rig {
	r := &rig{T: t, s3: &fakeS3{objects: map[string][]byte{}}, registry: prometheus.NewRegistry()}
	server := httptest.NewTLSServer(r.s3)
	t.Cleanup(server.Close)
	etc, state := t.TempDir(), t.TempDir()
	r.config = Config{
		Endpoint: server.URL, Bucket: "evidence", Prefix: "prod/",
		CAFile: filepath.Join(etc, "ca.pem"), CredentialsFile: filepath.Join(etc, "credentials"),
	}
	r.write(r.config.CAFile, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	r.write(r.config.CredentialsFile, "aws_access_key_id = first\naws_secret_access_key = hunter2\n")
	r.options = Options{
		Store: store.Open(store.Config{Dir: state, Retention: keep, Ships: true, Deadline: time.Minute}), StateDir: state, Host: "db1",
		Log: hclog.New(&hclog.LoggerOptions{Output: &r.log, Mutex: &r.logMu}), Metrics: NewMetrics(r.registry), Memory: memory.New(),
	}
	t.Cleanup(func() { _ = r.options.Store.Close() })
	return r
}

func (r *rig) write(path, text string) {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		r.Fatal(err)
	}
}

// start returns once shipping has its place in the store.
func (r *rig) start() (stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	var running sync.WaitGroup
	running.Go(func() { Run(ctx, r.config, r.options) })
	stop = func() { cancel(); running.Wait() }
	r.Cleanup(stop)
	lab.Eventually(r, "the progress is saved", func() bool {
		p, err := loadProgress(r.options.StateDir, r.config.destination())
		return err == nil && p.Cursor != ""
	})
	return stop
}

type stored struct {
	id   string
	data []byte
}

// put stores n new bundles.
func (r *rig) put(n int) (all []stored) {
	for range n {
		r.made++
		at := time.Date(2026, 3, 14, 23, 59, r.made, 0, time.UTC)
		b := &evidence.Bundle{
			Schema: evidence.BundleSchema, StartedAt: at, FinishedAt: at,
			Subject:    evidence.Subject{Kind: evidence.SubjectAlertDelivery, Fingerprint: fmt.Sprint(r.made), Receiver: "oncall", RouteGeneration: "1"},
			Universe:   evidence.Universe{Selector: "alert", ExpectedCount: new(1), ObservedCount: 1, TerminationReason: evidence.Exhausted, CoverageSurfaces: []string{"webhook"}},
			Surfaces:   []evidence.Surface{{ID: "webhook", Source: "test", Authority: "test", Status: evidence.StatusOK, DeadlineUS: 1}},
			Transition: evidence.Transition{Name: "DISCRIMINATE", SuccessReceipt: "follow_up_bundle"},
		}
		b.Surfaces[0].Artifact = b.Attach([]byte("firing"), false)
		data, err := evidence.BuiltinContract().Seal(b, nil)
		if err == nil {
			err = r.options.Store.Begin(b, store.Pack(data), "api").Wait()
		}
		if err != nil {
			r.Fatal(err)
		}
		all = append(all, stored{b.ID(), data})
	}
	return all
}

// metric returns the value of a metric of shipping, for one reason if it has that label.
func (r *rig) metric(name string, reason dropReason) (value float64) {
	families, err := r.registry.Gather()
	if err != nil {
		r.Fatal(err)
	}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == "procwitness_ship_"+name && (reason == "" || m.GetLabel()[0].GetValue() == string(reason)) {
				value += m.GetCounter().GetValue() + m.GetGauge().GetValue()
			}
		}
	}
	return value
}

func (r *rig) await(name string, reason dropReason, least float64) {
	r.Helper()
	lab.Eventually(r, fmt.Sprint(name, " reaches ", least), func() bool { return r.metric(name, reason) >= least })
}

func (r *rig) logged() string {
	r.logMu.Lock()
	defer r.logMu.Unlock()
	return r.log.String()
}

// wantOnce checks that the bucket holds these bundles and their rows, each written once.
func (r *rig) wantOnce(want []stored) {
	r.Helper()
	r.s3.mu.Lock()
	objects, writes := maps.Clone(r.s3.objects), r.s3.writes
	r.s3.mu.Unlock()
	if writes != 2*len(want) {
		r.Errorf("%d writes for %d bundles", writes, len(want))
	}
	for _, b := range want {
		rest := "/date=2026-03-14/host=db1/" + b.id + ".json"
		if !bytes.Equal(objects["prod/bundles"+rest], b.data) || !bytes.Contains(objects["prod/summaries"+rest], []byte(`"bundle_key":"prod/bundles`+rest)) {
			r.Errorf("bundle %s or its row is missing or changed", b.id)
		}
	}
}
