package ship

import (
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/procwitness/procwitness/internal/service/store"
)

func TestBundlesGoToTheConfiguredHostAndItsRegion(t *testing.T) {
	t.Setenv("ID", "id")
	t.Setenv("SECRET", "secret")
	for _, c := range []struct{ endpoint, bucket, region, wantURL, wantRegion string }{
		{"https://s3.eu-west-1.amazonaws.com", "ev", "", "https://ev.s3.eu-west-1.amazonaws.com", "eu-west-1"},
		{"https://s3.eu-west-1.amazonaws.com:443/", "e.v", "", "https://s3.eu-west-1.amazonaws.com/e.v", "eu-west-1"},
		{"https://s3.dualstack.eu-west-3.amazonaws.com", "ev", "", "https://ev.s3.dualstack.eu-west-3.amazonaws.com", "eu-west-3"},
		{"https://s3.xx-new-9.amazonaws.com", "ev", "", "https://ev.s3.xx-new-9.amazonaws.com", "xx-new-9"},
		{"https://s3.amazonaws.com", "ev", "eu-west-1", "https://ev.s3.amazonaws.com", "eu-west-1"},
		{"http://[fd00::1]:9000", "ev", "", "http://[fd00::1]:9000/ev", "us-east-1"},
	} {
		// connect sends nothing.
		b, err := connect(Config{Endpoint: c.endpoint, Bucket: c.bucket, Region: c.region, AccessKeyEnv: "ID", SecretKeyEnv: "SECRET"})
		if err != nil {
			t.Fatal(err)
		}
		if b.base.String() != c.wantURL || b.region != c.wantRegion {
			t.Errorf("%s: %s in %s", c.endpoint, &b.base, b.region)
		}
	}
}

func TestAServerWithoutConditionalPutsGetsEveryBundle(t *testing.T) {
	r := newRig(t, store.Retention{})
	var refused atomic.Int32
	r.s3.set(func(w http.ResponseWriter, req *http.Request, _ func() int) bool {
		refuse := req.Header.Get("If-None-Match") != ""
		if refuse {
			refused.Add(1)
			w.WriteHeader(http.StatusNotImplemented)
		}
		return refuse
	})
	all := r.put(3)
	r.start()
	r.await("bundles_total", "", 3)
	if r.wantOnce(all); refused.Load() != 1 {
		t.Errorf("the header was sent %d times", refused.Load())
	}
}
