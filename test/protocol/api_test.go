package protocol

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/procwitness/procwitness/"

var publicPackages = []string{"client", "collector", "evidence"}

// privateTypes returns the names from the module's other packages in what a file exports.
func privateTypes(file *ast.File) (found []string) {
	private := map[string]bool{}
	for _, spec := range file.Imports {
		imported, _ := strconv.Unquote(spec.Path.Value)
		name := path.Base(imported)
		if spec.Name != nil {
			name = spec.Name.Name
		}
		rest, ours := strings.CutPrefix(imported, module)
		private[name] = ours && !slices.Contains(publicPackages, rest)
	}
	ast.FileExports(file)
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.BlockStmt:
			return false
		case *ast.FuncDecl:
			return node.Recv == nil || ast.IsExported(receiverName(node.Recv.List[0].Type))
		case *ast.SelectorExpr:
			if pkg, ok := node.X.(*ast.Ident); ok && private[pkg.Name] {
				found = append(found, pkg.Name+"."+node.Sel.Name)
			}
		}
		return true
	})
	return found
}

func receiverName(receiver ast.Expr) string {
	for node := range ast.Preorder(receiver) {
		if name, ok := node.(*ast.Ident); ok {
			return name.Name
		}
	}
	return ""
}

func TestThePublicAPIHasOnlyPublicTypes(t *testing.T) {
	for _, pkg := range publicPackages {
		names, _ := filepath.Glob(filepath.Join("..", "..", pkg, "*.go"))
		if len(names) == 0 {
			t.Fatalf("%s has no files", pkg)
		}
		for _, name := range slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
			if err != nil {
				t.Fatal(err)
			}
			if found := privateTypes(file); found != nil {
				t.Errorf("%s exports %q", name, found)
			}
		}
	}
}

func TestAPrivateTypeIsFoundWhereverAUserWouldMeetIt(t *testing.T) {
	const source = `package p
import ("` + module + `evidence"; x "` + module + `internal/observe")
func F(x.Argument) evidence.Bundle { _ = x.InBody }
func f(x.Unexported)
func (*T) M() []x.Result
func (*t) M() x.OfUnexported
type T struct { A map[int]x.Field; b x.Hidden; x.Embedded }
type Alias = x.Aliased
var V x.Variable`
	file, err := parser.ParseFile(token.NewFileSet(), "p.go", source, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	if found := privateTypes(file); !slices.Equal(found, strings.Fields("x.Argument x.Result x.Field x.Embedded x.Aliased x.Variable")) {
		t.Errorf("found %q", found)
	}
}
