//go:build deps

// Package deps holds the module's requirements in go.mod.
package deps

import (
	_ "github.com/cilium/ebpf/link"
	_ "github.com/coreos/go-systemd/v22/activation"
	_ "github.com/cyphar/filepath-securejoin/pathrs-lite"
	_ "github.com/go-json-experiment/json"
	_ "github.com/google/jsonschema-go/jsonschema"
	_ "github.com/google/pprof/profile"
	_ "github.com/google/renameio/v2"
	_ "github.com/hashicorp/go-hclog"
	_ "github.com/ianlancetaylor/demangle"
	_ "github.com/itchyny/gojq"
	_ "github.com/klauspost/compress/zstd"
	_ "github.com/mdlayher/netlink"
	_ "github.com/minio/minio-go/v7"
	_ "github.com/modelcontextprotocol/go-sdk/mcp"
	_ "github.com/pelletier/go-toml/v2"
	_ "github.com/prometheus/client_golang/prometheus/promhttp"
	_ "github.com/prometheus/procfs"
	_ "github.com/rogpeppe/go-internal/testscript"
	_ "github.com/spf13/cobra/doc"
	_ "github.com/ulikunitz/xz"
	_ "go.uber.org/goleak"
	_ "go.yaml.in/yaml/v3"
	_ "golang.org/x/sys/unix"
	_ "golang.org/x/term"
	_ "golang.org/x/text/encoding/unicode"
	_ "pgregory.net/rapid"
)
