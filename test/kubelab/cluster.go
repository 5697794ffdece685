package kubelab

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	dl "github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

// Cluster is a real API server with etcd, on loopback.
type Cluster struct {
	*Servers
	url, token, kubeconfig string
	http                   *http.Client
}

// Start returns when the API server is ready. That server refuses privileged containers.
func Start(t *testing.T) *Cluster {
	t.Helper()
	ca, port := dl.NewAuthority(t), freePort(t)
	c := &Cluster{Servers: NewServers(t), url: "https://127.0.0.1:" + port, token: rand.Text()}
	authority, err := os.ReadFile(ca.CertFile)
	dl.Must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	c.http = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}, Timeout: time.Minute}
	c.kubeconfig = c.Write(t, "kubeconfig", fmt.Sprintf(`
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: %q, certificate-authority: %q}}]
users: [{name: test, user: {token: %q}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test
`, c.url, ca.CertFile, c.token))

	etcd, peers := "http://127.0.0.1:"+freePort(t), "http://127.0.0.1:"+freePort(t)
	c.Serve(t, "etcd", "--data-dir="+filepath.Join(c.Dir, "etcd"), "--unsafe-no-fsync",
		"--listen-client-urls="+etcd, "--advertise-client-urls="+etcd,
		"--listen-peer-urls="+peers, "--initial-advertise-peer-urls="+peers, "--initial-cluster=default="+peers)
	server, key := ca.Server(t), c.Write(t, "accounts.key", newKey(t))
	c.Serve(t, "kube-apiserver", "--etcd-servers="+etcd, "--allow-privileged=false",
		"--bind-address=127.0.0.1", "--secure-port="+port, "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--tls-cert-file="+server.CertFile, "--tls-private-key-file="+server.KeyFile, "--cert-dir="+c.Dir,
		"--token-auth-file="+c.Write(t, "tokens", c.token+",admin,1,system:masters\n"), "--anonymous-auth=false",
		"--service-account-key-file="+key, "--service-account-signing-key-file="+key, "--service-account-issuer="+c.url,
		"--service-cluster-ip-range=10.96.0.0/24", "--enable-priority-and-fairness=false")
	c.Await(t, "the API server is ready", func() bool { return c.Has("/readyz") })
	return c
}

func freePort(t *testing.T) string {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	dl.Must(t, err)
	defer free.Close()
	return fmt.Sprint(free.Addr().(*net.TCPAddr).Port)
}

func newKey(t *testing.T) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	dl.Must(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	dl.Must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}))
}

func (c *Cluster) ask(method, path, yaml string) ([]byte, error) {
	request, err := http.NewRequest(method, c.url+path, strings.NewReader(yaml))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+c.token)
	request.Header.Set("Content-Type", "application/yaml")
	answer, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	if answer.StatusCode >= http.StatusMultipleChoices {
		return nil, fmt.Errorf("%s %s: %s: %s", method, path, answer.Status, body)
	}
	return body, err
}

// Has reports whether the server has something at a path.
func (c *Cluster) Has(path string) bool {
	_, err := c.ask(http.MethodGet, path, "")
	return err == nil
}

// Text returns what the server has at a path, or the error.
func (c *Cluster) Text(path string) string {
	body, err := c.ask(http.MethodGet, path, "")
	if err != nil {
		return err.Error()
	}
	return string(body)
}

// Create adds an object to a collection. An unknown field is an error.
func (c *Cluster) Create(path, yaml string) error {
	_, err := c.ask(http.MethodPost, path+"?fieldValidation=Strict", yaml)
	return err
}

// Get decodes the object at a path.
func Get[T any](t *testing.T, c *Cluster, path string) (object T) {
	t.Helper()
	body, err := c.ask(http.MethodGet, path, "")
	dl.Must(t, err)
	dl.Must(t, json.Unmarshal(body, &object))
	return object
}

// TryHelm runs helm, which knows of no other cluster and none of the user's settings.
func (c *Cluster) TryHelm(t *testing.T, args ...string) lab.Result {
	t.Helper()
	cmd := exec.Command(lab.NeedTool(t, "helm"), args...)
	cmd.Env = []string{"HOME=" + c.Dir, "KUBECONFIG=" + c.kubeconfig}
	return lab.Run(t, cmd)
}

// Helm runs helm, which must succeed, and returns its output.
func (c *Cluster) Helm(t *testing.T, args ...string) string {
	t.Helper()
	result := c.TryHelm(t, args...)
	if result.Code != 0 {
		t.Fatalf("helm %q: %s%s", args, result.Stdout, result.Stderr)
	}
	return result.Stdout
}
