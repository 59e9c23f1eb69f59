package ration_test

import (
	"go/types"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/tools/go/packages"
)

const module = "github.com/ration-limiter/ration"

func load(t *testing.T, mode packages.LoadMode, patterns ...string) []*packages.Package {
	t.Helper()
	loaded, err := packages.Load(&packages.Config{Context: t.Context(), Mode: mode | packages.NeedName}, patterns...)
	require.NoError(t, err)
	require.Zero(t, packages.PrintErrors(loaded))
	return loaded
}

func isInternal(path string) bool { return strings.HasPrefix(path, module+"/internal/") }

func TestTheClientAndTheMiddlewareLinkNeitherCore(t *testing.T) {
	var linked []string
	for p := range packages.Postorder(load(t, packages.NeedImports|packages.NeedDeps, ".", "./client", "./middleware")) {
		linked = append(linked, p.PkgPath)
	}
	require.Contains(t, linked, module+"/internal/edge")
	for _, core := range load(t, 0, "./internal/agent/core", "./internal/ledger") {
		assert.NotContains(t, linked, core.PkgPath)
	}
}

func TestNoPublicSignatureNamesAnInternalType(t *testing.T) {
	var public []string
	for _, p := range load(t, 0, "./...") {
		if p.Name != "main" && !isInternal(p.PkgPath) {
			public = append(public, p.PkgPath)
		}
	}
	require.Subset(t, public, []string{module, module + "/agent", module + "/rules", module + "/allocator", module + "/election"})
	for _, p := range load(t, packages.NeedTypes, public...) {
		scope := p.Types.Scope()
		for _, name := range scope.Names() {
			if object := scope.Lookup(name); object.Exported() {
				s := surface{home: p.Types}
				s.visit(object.Type())
				assert.Empty(t, s.internal, "%s.%s", p.PkgPath, name)
			}
		}
	}
}

// surface collects the internal types that a user can reach from one exported name.
type surface struct {
	home     *types.Package
	seen     []types.Type
	internal []string
}

func (s *surface) visit(t types.Type) {
	if slices.Contains(s.seen, t) {
		return
	}
	s.seen = append(s.seen, t)
	switch t := t.(type) {
	case *types.Alias:
		s.note(t.Obj())
		s.visit(t.Rhs())
	case *types.Named:
		s.visitNamed(t)
	case *types.Map:
		s.visit(t.Key())
		s.visit(t.Elem())
	case interface{ Elem() types.Type }:
		s.visit(t.Elem())
	case *types.TypeParam:
		s.visit(t.Constraint())
	case *types.Signature:
		s.visit(t.Params())
		s.visit(t.Results())
	case *types.Tuple:
		for v := range t.Variables() {
			s.visit(v.Type())
		}
	case *types.Struct:
		s.visitFields(t)
	case *types.Interface:
		s.visitMethods(t)
	}
}

func (s *surface) visitNamed(t *types.Named) {
	s.note(t.Obj())
	for argument := range t.TypeArgs().Types() {
		s.visit(argument)
	}
	if t.Obj().Pkg() == s.home {
		s.visit(t.Underlying())
		s.visitMethods(types.NewPointer(t))
	}
}

// visitFields includes those that an unexported embedded struct promotes.
func (s *surface) visitFields(t *types.Struct) {
	for field := range t.Fields() {
		embedded, isStruct := field.Type().Underlying().(*types.Struct)
		switch {
		case field.Exported():
			s.visit(field.Type())
		case field.Embedded() && isStruct:
			s.visitFields(embedded)
		}
	}
}

func (s *surface) visitMethods(t types.Type) {
	for method := range types.NewMethodSet(t).Methods() {
		if method.Obj().Exported() {
			s.note(method.Obj())
			s.visit(method.Type())
		}
	}
}

func (s *surface) note(object types.Object) {
	if object.Pkg() != nil && isInternal(object.Pkg().Path()) {
		s.internal = append(s.internal, object.Pkg().Path()+"."+object.Name())
	}
}
