// Package mcp serves procwitness to agents over the Model Context Protocol.
//
// It starts no process itself, and opens no file outside Config.Dir but those of the credentials of Config.Authorities.
package mcp

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/go-json-experiment/json"
	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/request"
	"github.com/procwitness/procwitness/internal/subjects"
	"github.com/procwitness/procwitness/internal/version"
)

// maxCalls is how many tool calls run at once. Each can hold whole bundles in memory.
const maxCalls = 4

// Config says where bundles come from, and where they are kept.
type Config struct {
	// Exactly one of Collector and Remote is set.
	Collector request.Collector
	Remote    *client.Client
	// Key, if set, signs what this server seals.
	Key ed25519.PrivateKey
	// Demands apply to every bundle that is read from Dir or from memory.
	Demands evidence.VerifyOptions
	// Dir, if set, receives each bundle. Tools can name the files in it, and no others.
	Dir         string
	AllowPtrace bool
	// Authorities are the servers of alerts, pull requests and volumes.
	Authorities subjects.Authorities
}

type server struct {
	Config
	memory   *memory
	calls    chan struct{}
	saving   chan struct{} // held while Dir is being written
	lastRead atomic.Pointer[located]
}

// New returns a server with all the tools. When ctx ends, so do the calls that are under way.
func New(ctx context.Context, config Config) (*sdk.Server, error) {
	s := &server{Config: config, memory: &memory{limit: memoryLimit}, calls: make(chan struct{}, maxCalls), saving: make(chan struct{}, 1)}
	out := sdk.NewServer(&sdk.Implementation{Name: "procwitness", Version: version.String()},
		&sdk.ServerOptions{Instructions: instructions, Capabilities: &sdk.ServerCapabilities{}})
	out.AddReceivingMiddleware(func(next sdk.MethodHandler) sdk.MethodHandler {
		return func(call context.Context, method string, req sdk.Request) (sdk.Result, error) {
			call, cancel := context.WithCancel(call)
			defer cancel()
			defer context.AfterFunc(ctx, cancel)()
			return next(call, method, req)
		}
	})
	return out, s.addTools(out)
}

// add registers a tool. It does not use the SDK's typed handlers, which would encode the answer
// again after it has been made inert and measured.
func add[In, Out any](s *server, to *sdk.Server, name string, hints sdk.ToolAnnotations, run func(context.Context, In) (Out, error), description string) error {
	in, inErr := inputSchema[In]()
	out, outErr := outputSchema[Out]()
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	hints.OpenWorldHint = new(name == "collect") // it can read GitHub
	if hints.DestructiveHint == nil {
		hints.DestructiveHint = new(false)
	}
	tool := &sdk.Tool{Name: name, Description: description, InputSchema: in, OutputSchema: out, Annotations: &hints}
	to.AddTool(tool, func(ctx context.Context, req *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		var args In
		if raw := req.Params.Arguments; len(raw) > 0 {
			if err := request.Unmarshal(raw, &args); err != nil {
				return failure(argumentError(err, in)), nil
			}
		}
		select {
		case s.calls <- struct{}{}:
			defer func() { <-s.calls }()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		data, err := run(ctx, args)
		if err != nil {
			return failure(err), nil
		}
		return result(data), nil
	})
	return nil
}

func argumentError(err error, schema *jsonschema.Schema) error {
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return fmt.Errorf("the arguments are not valid: %w", err)
	}
	name := semantic.JSONPointer.LastToken()
	if property := schema.Properties[name]; property != nil {
		return fmt.Errorf("the argument %q must be a JSON %s in range", name, property.Type)
	}
	return fmt.Errorf("there is no argument %.64q; this tool takes %q", name, schema.PropertyOrder)
}
