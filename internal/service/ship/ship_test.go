package ship

import (
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/procwitness/procwitness/internal/service/store"
	"github.com/procwitness/procwitness/test/lab"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestShippingResumesAfterAnOutageAndARestart(t *testing.T) {
	r := newRig(t, store.Retention{})
	all := r.put(2)
	stop := r.start()
	r.await("bundles_total", "", 2)

	r.s3.set(unavailable)
	all = append(all, r.put(3)...)
	r.await("failures_total", "", 2)
	if r.metric("lag_seconds", "") <= 0 {
		t.Error("there is no lag during an outage")
	}
	stop()
	if n := strings.Count(r.logged(), "shipping fails"); n != 1 {
		t.Errorf("the outage was logged %d times", n)
	}

	r.s3.set(nil)
	r.start()
	r.await("bundles_total", "", 5)
	lab.Eventually(t, "the lag is gone", func() bool { return r.metric("lag_seconds", "") == 0 })
	r.wantOnce(all)
	if n := r.metric("bundles_total", ""); n != 5 {
		t.Errorf("%v bundles were offered: the restart did not resume", n)
	}
}

func TestALostAnswerWritesNothingTwice(t *testing.T) {
	r := newRig(t, store.Retention{})
	var seen sync.Map
	r.s3.set(func(_ http.ResponseWriter, req *http.Request, put func() int) bool {
		if _, again := seen.LoadOrStore(req.URL.Path, true); !again {
			put()
			panic(http.ErrAbortHandler)
		}
		return false
	})
	all := r.put(2)
	r.start()
	r.await("bundles_total", "", 2)
	r.wantOnce(all)
}

func TestADamagedCursorWritesNothingTwice(t *testing.T) {
	r := newRig(t, store.Retention{})
	all := r.put(2)
	path := filepath.Join(r.options.StateDir, progressFile)
	for i, text := range []string{"", `{"format":1,"dest`, `{"format":2}`, `{"format":1,"destination":"elsewhere","cursor":"now"}`,
		`{"format":1,"destination":"` + r.config.destination() + `","cursor":"nonsense"}`} {
		r.write(path, text)
		stop := r.start()
		r.await("bundles_total", "", float64(2*(i+1)))
		stop()
	}
	r.wantOnce(all)
}

func TestDropsByRetentionAreCountedOnce(t *testing.T) {
	r := newRig(t, store.Retention{MaxBytes: 3 * 4096})
	r.s3.set(unavailable)
	stop := r.start()
	all := r.put(8)
	r.await("dropped_total", dropRetention, 5)
	stop()
	all = append(all, r.put(2)...)
	lab.Eventually(t, "retention has run", func() bool { return r.options.Store.Stats().Removed == 7 })

	r.s3.set(nil)
	r.start()
	r.await("bundles_total", "", 3)
	r.wantOnce(all[7:])
	if n := r.metric("dropped_total", dropRetention); n != 7 || !strings.Contains(r.logged(), "never be shipped: reason=retention") {
		t.Errorf("%v drops were counted, want 7; the log:\n%s", n, r.logged())
	}
}

func TestAgeAndCountWaitForShipping(t *testing.T) {
	r := newRig(t, store.Retention{MaxBundles: 1, MaxAge: time.Nanosecond})
	r.s3.set(unavailable)
	r.start()
	all := r.put(5)
	lab.Eventually(t, "the failure shows", func() bool { return r.options.Metrics.Failure() != nil })
	r.s3.set(nil)
	lab.Eventually(t, "retention has run", func() bool { return r.options.Store.Stats().Removed == 5 })
	r.wantOnce(all)
	if err := r.options.Metrics.Failure(); err != nil || !r.options.Metrics.DroppedAt().IsZero() {
		t.Errorf("%v; the log:\n%s", err, r.logged())
	}
}

func TestOneBadBundleDoesNotHoldUpTheRest(t *testing.T) {
	r := newRig(t, store.Retention{})
	all := r.put(3)
	err := filepath.WalkDir(r.options.StateDir, func(path string, _ fs.DirEntry, err error) error {
		if strings.Contains(path, all[0].id) {
			return os.Truncate(path, 10)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	r.s3.set(func(w http.ResponseWriter, req *http.Request, _ func() int) bool {
		refuse := strings.Contains(req.URL.Path, all[1].id)
		if refuse {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}
		return refuse
	})
	r.start()
	r.await("bundles_total", "", 1)
	r.wantOnce(all[2:])
	if r.metric("dropped_total", dropUnreadable) != 1 || r.metric("dropped_total", dropTooLarge) != 1 {
		t.Errorf("the drops were not counted; the log:\n%s", r.logged())
	}
}

func TestAServerThatHangsHoldsUpNeitherTheStoreNorTheEnd(t *testing.T) {
	r := newRig(t, store.Retention{})
	hanging := make(chan struct{})
	r.s3.set(func(_ http.ResponseWriter, req *http.Request, _ func() int) bool {
		close(hanging)
		<-req.Context().Done()
		return true
	})
	stop := r.start()
	r.put(1)
	<-hanging
	r.put(5)
	stop()
	if n := r.metric("failures_total", ""); n != 0 {
		t.Errorf("the upload ran into its timeout (%v failures) before the store and Run returned", n)
	}
}

func TestCredentialsRotateAndStayOutOfTheLog(t *testing.T) {
	r := newRig(t, store.Retention{})
	r.s3.set(func(w http.ResponseWriter, req *http.Request, _ func() int) bool {
		refuse := !strings.Contains(req.Header.Get("Authorization"), "Credential=second/")
		if refuse {
			http.Error(w, "\x1b[2Jgo away", http.StatusForbidden)
		}
		return refuse
	})
	all := r.put(1)
	r.start()
	r.await("failures_total", "", 1)
	r.write(r.config.CredentialsFile, "aws_access_key_id = second\naws_secret_access_key = hunter2\n")
	r.await("bundles_total", "", 1)
	r.wantOnce(all)
	if log := r.logged(); !strings.Contains(log, "answered 403") || strings.Contains(log, "hunter2") || strings.Contains(log, "\x1b") {
		t.Errorf("the log: %q", log)
	}
}

func TestNothingIsSentWithoutTheNamedCredentialsOrTrust(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "ambient")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "ambient")
	for cause, spoil := range map[string]func(*Config){
		"no such file":         func(c *Config) { c.CredentialsFile += ".gone" },
		"needs aws_access_key": func(c *Config) { c.CredentialsFile = c.CAFile },
		"secret_key_env names": func(c *Config) {
			c.CredentialsFile, c.AccessKeyEnv, c.SecretKeyEnv = "", "AWS_ACCESS_KEY_ID", "SHIP_TEST_UNSET"
		},
		"no certificate": func(c *Config) { c.CAFile = c.CredentialsFile },
		"x509":           func(c *Config) { c.CAFile = "" },
	} {
		r := newRig(t, store.Retention{})
		spoil(&r.config)
		r.put(1)
		stop := r.start()
		r.await("failures_total", "", 1)
		stop()
		r.wantOnce(nil)
		if !strings.Contains(r.logged(), cause) {
			t.Errorf("%q is not in the log:\n%s", cause, r.logged())
		}
	}
}

func TestValidate(t *testing.T) {
	for _, c := range []struct {
		change func(*Config)
		want   []string
	}{
		{func(*Config) {}, nil},
		{func(c *Config) { *c = Config{} }, nil},
		{func(c *Config) { c.Endpoint, c.Prefix = "http://127.0.0.1:9000/", "/a/b/" }, nil},
		{func(c *Config) { c.CredentialsFile, c.AccessKeyEnv, c.SecretKeyEnv = "", "A", "B" }, nil},
		{func(c *Config) { c.Endpoint = "" }, []string{"endpoint"}},
		{func(c *Config) { c.Endpoint = "s3.example.com" }, []string{"endpoint"}},
		{func(c *Config) { c.Endpoint = "s3://evidence" }, []string{"endpoint"}},
		{func(c *Config) { c.Endpoint += "/evidence" }, []string{"endpoint"}},
		{func(c *Config) { c.Endpoint = "https://me:hunter2@s3.example.com" }, []string{"endpoint"}},
		{func(c *Config) { c.Endpoint, c.CAFile = "http://s3.example.com", "/ca.pem" }, []string{"ca_file"}},
		{func(c *Config) { c.Endpoint, c.Region = "https://s3.eu-west-1.amazonaws.com", "us-east-1" }, []string{"region"}},
		{func(c *Config) { c.Bucket = "" }, []string{"bucket"}},
		{func(c *Config) { c.Bucket, c.Prefix, c.Region = "a/b", "a/../b", "eu west" }, []string{"bucket", "prefix", "region"}},
		{func(c *Config) { c.CredentialsFile = "" }, []string{"credentials_file"}},
		{func(c *Config) { c.CredentialsFile = "keys" }, []string{"credentials_file"}},
		{func(c *Config) { c.AccessKeyEnv = "A" }, []string{"access_key_env"}},
		{func(c *Config) { c.CredentialsFile, c.AccessKeyEnv, c.SecretKeyEnv = "", "A", "hunter2/+" }, []string{"secret_key_env"}},
	} {
		config := Config{Endpoint: "https://s3.example.com", Bucket: "evidence", CredentialsFile: "/etc/keys"}
		c.change(&config)
		var got []string
		config.Validate(func(key, cause string) {
			if got = append(got, key); strings.Contains(cause, "hunter2") {
				t.Errorf("%s repeats a secret: %s", key, cause)
			}
		})
		if !slices.Equal(got, c.want) {
			t.Errorf("%+v: faults in %v, want %v", config, got, c.want)
		}
	}
}
