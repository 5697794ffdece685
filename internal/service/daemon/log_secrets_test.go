package daemon

import (
	"errors"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
)

func TestSecretsStayOutOfTheLog(t *testing.T) {
	var out strings.Builder
	sink := newLogSink(&out, false)
	log := hclog.New(&hclog.LoggerOptions{Output: sink})
	log.Warn("failed", "path", "/v1/bundles?token=hunter2", "error", errors.New(`Put "https://bob:hunter2@s3.example.com/a?b=hunter2": EOF`))
	sink.flush()
	if got := out.String(); strings.Contains(got, "hunter2") || !strings.Contains(got, "s3.example.com") {
		t.Error(got)
	}
}
