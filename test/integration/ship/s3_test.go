//go:build integration

// Package ship_test ships from real daemons to a real S3 server, and asks DuckDB about the result.
package ship_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

const bucket = "evidence"

// The hosts may only write, as docs/operating/fleet.md promises that they need no more.
const identities = `{"identities": [
  {"name": "admin", "credentials": [{"accessKey": "admin", "secretKey": "admin-secret"}], "actions": ["Admin", "Read", "List", "Write"]},
  {"name": "host", "credentials": [{"accessKey": "host", "secretKey": "host-secret"}], "actions": ["Write:evidence"]}]}`

func write(t *testing.T, path, text string) string {
	t.Helper()
	daemonlab.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	daemonlab.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// serve runs a server until stop is called, the test ends or the test dies.
func serve(t *testing.T, dir string, argv ...string) (stop func(syscall.Signal)) {
	t.Helper()
	log, err := os.CreateTemp(dir, "log")
	daemonlab.Must(t, err)
	defer log.Close()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	cmd.Env = []string{"HOME=" + dir, "PATH=" + os.Getenv("PATH")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	daemonlab.Must(t, cmd.Start())
	var once sync.Once
	stop = func(signal syscall.Signal) {
		once.Do(func() {
			_ = cmd.Process.Signal(signal)
			_ = cmd.Wait()
		})
	}
	t.Cleanup(func() {
		if stop(syscall.SIGKILL); t.Failed() {
			text, _ := os.ReadFile(log.Name())
			t.Logf("%s:\n%s", argv, text[max(len(text)-3000, 0):])
		}
	})
	return stop
}

// s3 is SeaweedFS with one versioned bucket, in which a second write would leave a second version.
type s3 struct {
	*minio.Client
	t    *testing.T
	dir  string
	argv []string
	stop func(syscall.Signal)
}

func startS3(t *testing.T) *s3 {
	s := &s3{t: t, dir: t.TempDir()}
	s.argv = []string{
		lab.NeedTool(t, "weed"), "server", "-dir=" + s.dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false",
		"-master.volumeSizeLimitMB=16", "-volume.max=100", "-volume.minFreeSpace=0", "-volume.preStopSeconds=0",
		"-s3", "-s3.port.iceberg=0", "-s3.config=" + write(t, filepath.Join(s.dir, "s3.json"), identities),
		"-s3.localSocket=" + filepath.Join(s.dir, "s3.sock"), "-filer.localSocket=" + filepath.Join(s.dir, "filer.sock"),
	}
	// All the ports are held until the last is chosen, so that they differ.
	var held []net.Listener
	for _, flag := range strings.Fields("s3.port s3.port.grpc master.port master.port.grpc volume.port volume.port.grpc filer.port filer.port.grpc") {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		daemonlab.Must(t, err)
		port := l.Addr().(*net.TCPAddr).Port
		held, s.argv = append(held, l), append(s.argv, fmt.Sprintf("-%s=%d", flag, port))
		if service, ok := strings.CutSuffix(flag, ".port.grpc"); ok {
			// SeaweedFS leaves these sockets behind, and has no flag to move them.
			t.Cleanup(func() { _ = os.Remove(fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", service, port)) })
		}
	}
	for _, l := range held {
		daemonlab.Must(t, l.Close())
	}
	var err error
	s.Client, err = minio.New(held[0].Addr().String(), &minio.Options{
		Creds: credentials.NewStaticV4("admin", "admin-secret", ""), Region: "us-east-1", MaxRetries: 1,
	})
	daemonlab.Must(t, err)
	s.start()
	daemonlab.Must(t, s.MakeBucket(t.Context(), bucket, minio.MakeBucketOptions{}))
	daemonlab.Must(t, s.EnableVersioning(t.Context(), bucket))
	return s
}

// start waits for a write, which after a restart works much later than a read.
func (s *s3) start() {
	s.stop = serve(s.t, s.dir, s.argv...)
	lab.Eventually(s.t, "the S3 server takes a write", func() bool {
		ctx, cancel := context.WithTimeout(s.t.Context(), 5*time.Second)
		defer cancel()
		_ = s.MakeBucket(ctx, "probe", minio.MakeBucketOptions{}) // it may exist; the put decides
		_, err := s.PutObject(ctx, "probe", "probe", strings.NewReader("x"), 1, minio.PutObjectOptions{})
		return err == nil
	})
}

// syncTo copies the bucket, and returns how many versions each key has.
func (s *s3) syncTo(dir string) map[string]int {
	versions := map[string]int{}
	for object := range s.ListObjects(s.t.Context(), bucket, minio.ListObjectsOptions{Recursive: true, WithVersions: true}) {
		daemonlab.Must(s.t, object.Err)
		if !strings.HasSuffix(object.Key, "/") {
			versions[object.Key]++
			daemonlab.Must(s.t, s.FGetObject(s.t.Context(), bucket, object.Key, filepath.Join(dir, object.Key), minio.GetObjectOptions{}))
		}
	}
	return versions
}
