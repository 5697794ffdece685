package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/common/model"

	"github.com/procwitness/procwitness/internal/service/config"
)

const configIntro = `# Config

The daemon reads '/etc/procwitness/config.toml', or the file that '--config' names. Every key is optional, and a flag
overrides its key. 'procwitness daemon --check' gives the line and the cause of each error, such as an unknown key.

To apply a change, run 'systemctl reload procwitness' or send SIGHUP. If the file has an error, the daemon keeps all of
its old config. Keys marked † take effect only after a restart.

A relative path starts at the directory of the config file, but paths under '[ship]' must be absolute. Write a duration
as '"500ms"' or '"30d"', and a size as '"500MB"' or '"1GiB"'. Below, the value after '=' is the default.

`

func configPage(t *testing.T) string {
	defaults, err := config.Parse("", nil)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(configIntro, "'", "`") + configTable(t, reflect.ValueOf(*defaults), "")
}

// configTable lists the keys of one table, and the tables in it.
func configTable(t *testing.T, table reflect.Value, prefix string) string {
	var text strings.Builder
	comments := fieldComments(t, table.Type())
	for field, value := range table.Fields() {
		name := field.Tag.Get("toml")
		if name == "" || name == "-" {
			continue
		}
		written, isKey := configValue(value)
		switch {
		case !isKey && value.Kind() == reflect.Slice:
			fmt.Fprintf(&text, "\n## `[[%s]]`\n\n%s", name, configTable(t, reflect.Zero(field.Type.Elem()), ""))
		case !isKey:
			fmt.Fprintf(&text, "\n## `[%s]`\n\n%s", name, configTable(t, value, name+"."))
		case comments[field.Name] == "":
			t.Errorf("the key %s%s needs a comment after its field", prefix, name)
		case written == "":
			fmt.Fprintf(&text, "- `%s%s`: %s.\n", prefix, name, comments[field.Name])
		default:
			fmt.Fprintf(&text, "- `%s%s` = `%s`: %s.\n", prefix, name, written, comments[field.Name])
		}
	}
	return text.String()
}

// configValue returns a value as the file has it, or "" if it is not set. A table is not a key.
func configValue(value reflect.Value) (written string, isKey bool) {
	switch v := value.Interface().(type) {
	case config.Duration:
		return strconv.Quote(model.Duration(v.Duration).String()), true
	case config.Size:
		return strconv.Quote(strings.NewReplacer(".0", "", " ", "").Replace(humanize.IBytes(uint64(v.Bytes)))), true
	case bool, int:
		return fmt.Sprint(v), true
	case string, []string:
		if value.Len() > 0 {
			written = fmt.Sprintf("%q", v)
		}
		return written, true
	}
	return "", value.Kind() == reflect.Pointer
}

// fieldComments returns the comment after each field of a struct, which must be in its package's config.go.
func fieldComments(t *testing.T, table reflect.Type) map[string]string {
	source := path.Join("../../internal/service", path.Base(table.PkgPath()), "config.go")
	file, err := parser.ParseFile(token.NewFileSet(), source, nil, parser.ParseComments)
	if err != nil {
		t.Fatal(err)
	}
	comments := map[string]string{}
	for node := range ast.Preorder(file) {
		if spec, ok := node.(*ast.TypeSpec); ok && spec.Name.Name == table.Name() {
			for _, field := range spec.Type.(*ast.StructType).Fields.List {
				comments[field.Names[0].Name] = strings.TrimSpace(field.Comment.Text())
			}
		}
	}
	return comments
}
