package pipe

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"harnessgateway/internal/suggest"
	"harnessgateway/spawn"
)

// ParseMessage decodes what an agent sends to another, with its user data in normal form. It
// refuses unknown fields, since a misspelt label would protect nothing. Its errors are *spawn.Error.
func ParseMessage(e spawn.Encoding, data Raw) (spawn.Message, error) {
	if data == nil {
		return spawn.Message{}, &spawn.Error{Code: spawn.CodeInvalidRequest, Field: "message", Rule: "required", Message: "is required"}
	}
	o, err := spawn.ParseObject(e, data)
	if err != nil {
		if e, ok := errors.AsType[*spawn.Error](err); ok && e.Field == "" {
			e.Field = "message"
		}
		return spawn.Message{}, err
	}
	f := fields{object: o, err: &err}
	m := spawn.Message{
		AgentType: field[string](&f, "agent_type", "text"), Capability: field[string](&f, "capability", "text"),
		Task: field[string](&f, "task", "text"), Data: field[spawn.Object](&f, "data", "an object"),
		OutputFormat: field[any](&f, "output_format", ""),
		Traits:       f.texts("traits"), Rules: f.texts("rules"), Labels: f.texts("labels"),
	}
	parts := fields{object: field[spawn.Object](&f, "context", "an object"), path: "context.", err: &err}
	f.end()
	if len(parts.object) > 0 {
		m.Context = make(map[string]spawn.Shared, len(parts.object))
	}
	for name := range parts.object {
		p := fields{object: field[spawn.Object](&parts, name, `an object such as {"value": …}`), path: parts.path + name + ".", err: &err}
		m.Context[name] = spawn.Shared{Value: field[any](&p, "value", ""), DependsOn: p.texts("depends_on"), Labels: p.texts("labels")}
		p.end()
	}
	return m, err
}

// fields takes an object apart without copying its values, and keeps the first fault in err.
type fields struct {
	object spawn.Object
	path   string
	known  []string
	err    *error
}

func field[T any](f *fields, name, want string) T {
	f.known = append(f.known, name)
	v, ok := f.object[name].(T)
	if !ok && f.object[name] != nil {
		f.fail(name, "type", "must be "+want)
	}
	return v
}

func (f *fields) texts(name string) (texts []string) {
	const want = "a list of texts"
	for _, v := range field[[]any](f, name, want) {
		text, ok := v.(string)
		if !ok {
			f.fail(name, "type", "must be "+want)
		}
		texts = append(texts, text)
	}
	return texts
}

func (f *fields) end() {
	for _, name := range f.known {
		delete(f.object, name)
	}
	if len(f.object) > 0 && *f.err == nil {
		name := fmt.Sprintf("%.100s", slices.Min(slices.Collect(maps.Keys(f.object))))
		f.fail(name, "unknown", fmt.Sprintf("is not one of %v%s", f.known, suggest.Hint(name, f.known)))
	}
}

func (f *fields) fail(name, rule, message string) {
	if *f.err == nil {
		*f.err = &spawn.Error{Code: spawn.CodeInvalidRequest, Field: fmt.Sprintf("%.200s", f.path+name), Rule: rule, Message: message}
	}
}
