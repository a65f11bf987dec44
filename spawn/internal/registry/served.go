package registry

import (
	"path/filepath"

	"harnessgateway/internal/conf"
)

// InProcess reports whether the daemon serves this type itself.
func (m *Manifest) InProcess() bool { return m.Run != nil && m.Run.Mode == InProcess }

// CompileInput compiles the InputSchema of a type that is defined by another file than a
// manifest, and returns the files that it has read.
func (m *Manifest) CompileInput(problems *conf.Problems) (files []string) {
	reader := Manifest{Pos: m.Pos}
	reader.Dir, _ = filepath.Abs(filepath.Dir(m.Pos.File)) // conf.Load has just done the same
	m.Input = reader.CompileSchema(&m.InputSchema, "input_schema", problems)
	return reader.files
}
