package registry

import (
	"reflect"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"harnessgateway/spawn"
)

// simple is a schema that only names types and fields, as most do. Data that fits one is passed
// without the library, which allocates for each value; data that does not is left to it to explain.
type simple struct {
	types    Types
	required []string
	fields   map[string]*simple
	closed   bool
	items    *simple
}

// simpleKeywords are the fields of a compiled schema that simplify understands, or that ask nothing.
var simpleKeywords = []string{
	"Types", "Required", "Properties", "AdditionalProperties", "Items2020",
	"DraftVersion", "Location", "Title", "Description", "Comment", "Default", "Examples",
}

// simplify returns nil for a schema with any other keyword, at any depth.
func simplify(s *jsonschema.Schema) *simple {
	for field, v := range reflect.ValueOf(s).Elem().Fields() {
		if field.IsExported() && !v.IsZero() && !slices.Contains(simpleKeywords, field.Name) {
			return nil
		}
	}
	if _, others := s.AdditionalProperties.(*jsonschema.Schema); others {
		return nil
	}
	out := &simple{types: ownTypes(s), required: s.Required, fields: map[string]*simple{}, closed: s.AdditionalProperties == false}
	for name, field := range s.Properties {
		if out.fields[name] = simplify(field); out.fields[name] == nil {
			return nil
		}
	}
	if s.Items2020 != nil {
		if out.items = simplify(s.Items2020); out.items == nil {
			return nil
		}
	}
	return out
}

// fits is false for a nil s.
func (s *simple) fits(v any) bool {
	if s == nil || s.types&TypeOf(v) == 0 {
		return false
	}
	switch v := v.(type) {
	case []any:
		return s.items == nil || !slices.ContainsFunc(v, func(item any) bool { return !s.items.fits(item) })
	case spawn.Object:
		for _, name := range s.required {
			if _, ok := v[name]; !ok {
				return false
			}
		}
		for name, value := range v {
			if field := s.fields[name]; (field != nil || s.closed) && !field.fits(value) {
				return false
			}
		}
	}
	return true
}
