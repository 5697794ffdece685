package mcp

import (
	"reflect"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/jsonschema-go/jsonschema"
)

// Every conversation pays for the list of tools before it asks anything, so the schemas say only what a caller needs.

func schemaOptions() *jsonschema.ForOptions {
	return &jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[time.Time]():                 {Type: "string"},
		reflect.TypeFor[jsontext.Value]():            {Type: "object"},
		reflect.TypeFor[map[string]jsontext.Value](): {Type: "object"},
		reflect.TypeFor[part]():                      {Type: "string", Enum: partNames()},
	}}
}

func inputSchema[In any]() (*jsonschema.Schema, error) {
	s, err := jsonschema.For[In](schemaOptions())
	if err != nil {
		return nil, err
	}
	delete(s.Properties, "from") // of client.Request: only a chain across hosts sets it
	s.PropertyOrder = slices.DeleteFunc(s.PropertyOrder, func(name string) bool { return name == "from" })
	for _, property := range s.Properties {
		property.Type, property.Types = typeOf(property), nil
	}
	return s, nil
}

// outputSchema gives the frame, and the name and type of each member of the data. What is inside those is in
// 'procwitness schema'.
func outputSchema[Out any]() (*jsonschema.Schema, error) {
	whole, err := jsonschema.For[Out](schemaOptions())
	if err != nil {
		return nil, err
	}
	data := &jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{}}
	for name, property := range whole.Properties {
		data.Properties[name] = &jsonschema.Schema{Type: typeOf(property)}
	}
	return &jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{"untrusted_data": data}}, nil
}

// typeOf drops the "null" that a pointer or a list gives, for which some clients refuse every tool. No answer has a
// null there, and a caller leaves the argument out instead.
func typeOf(s *jsonschema.Schema) string {
	if len(s.Types) > 0 {
		return s.Types[len(s.Types)-1]
	}
	return s.Type
}
