package registry

import (
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"golang.org/x/text/message"
)

// checker validates in memory that does not grow with the number of faults. The library keeps an
// error for each member or element that fails, which for one request can be a gigabyte. So a
// checker rewires its schema: extensions look into objects and arrays, and keep one error.
type checker struct {
	root   *jsonschema.Schema
	simple map[*jsonschema.Schema]*simple

	// Only the library knows what is unevaluated, so those errors are rationed instead. The ration
	// is one check's, so with either keyword the checks take turns.
	rationed bool
	mu       sync.Mutex
	ration   int
}

// newChecker takes a schema over.
func newChecker(s *jsonschema.Schema) *checker {
	c, all := &checker{root: s, simple: map[*jsonschema.Schema]*simple{}}, reach([]*jsonschema.Schema{s}, subschemas)
	for _, s := range all {
		c.simple[s] = simplify(s)
	}
	for _, s := range all {
		c.rewire(s)
	}
	return c
}

func (c *checker) validate(v any) error {
	if c.simple[c.root].fits(v) {
		return nil
	}
	if c.rationed {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.ration = 1000
	}
	return c.root.Validate(v)
}

func subschemas(s *jsonschema.Schema) []*jsonschema.Schema {
	all := slices.Concat(s.AllOf, s.AnyOf, s.OneOf, s.PrefixItems, []*jsonschema.Schema{
		s.Ref, s.RecursiveRef, s.Not, s.If, s.Then, s.Else, s.Items2020, s.Contains, s.PropertyNames, s.UnevaluatedItems, s.UnevaluatedProperties,
	})
	if s.DynamicRef != nil {
		all = append(all, s.DynamicRef.Ref)
	}
	for _, v := range append(slices.Collect(maps.Values(s.Dependencies)), s.AdditionalProperties, s.Items, s.AdditionalItems) {
		one, _ := v.(*jsonschema.Schema)
		several, _ := v.([]*jsonschema.Schema)
		all = append(append(all, one), several...)
	}
	return slices.Concat(all, slices.Collect(maps.Values(s.Properties)), slices.Collect(maps.Values(s.PatternProperties)), slices.Collect(maps.Values(s.DependentSchemas)))
}

func (c *checker) rewire(s *jsonschema.Schema) {
	if len(s.Properties)+len(s.PatternProperties) > 0 || s.PropertyNames != nil || s.AdditionalProperties != nil {
		s.Extensions = append(s.Extensions, &members{c, s.Properties, s.PatternProperties, s.AdditionalProperties, s.PropertyNames})
		s.Properties, s.PatternProperties, s.AdditionalProperties, s.PropertyNames = nil, nil, nil, nil
	}

	e := &elements{checker: c, first: s.PrefixItems, rest: s.Items2020}
	switch items := s.Items.(type) { // before draft 2020-12
	case *jsonschema.Schema:
		e.rest = items
	case []*jsonschema.Schema:
		e.first, e.closed = items, s.AdditionalItems == false
		e.rest, _ = s.AdditionalItems.(*jsonschema.Schema)
	}
	if e.first != nil || e.rest != nil || e.closed {
		s.Extensions = append(s.Extensions, e)
		s.PrefixItems, s.Items2020, s.Items, s.AdditionalItems = nil, nil, nil, nil
	}
	if s.Contains != nil {
		s.Extensions, s.Contains = append(s.Extensions, &contains{s.Contains, s}), nil
	}
	if s.UniqueItems {
		s.Extensions, s.UniqueItems = append(s.Extensions, unique{}), false
	}
	s.UnevaluatedProperties, s.UnevaluatedItems = c.withRation(s.UnevaluatedProperties), c.withRation(s.UnevaluatedItems)
}

func (c *checker) withRation(s *jsonschema.Schema) *jsonschema.Schema {
	if s == nil {
		return nil
	}
	// It needs the hidden fields, by which the library resolves dynamic references.
	wrapper := new(*s)
	for field, v := range reflect.ValueOf(wrapper).Elem().Fields() {
		if field.IsExported() {
			v.SetZero()
		}
	}
	c.rationed, wrapper.Location, wrapper.Extensions = true, s.Location, []jsonschema.SchemaExt{rationed{c, s}}
	return wrapper
}

// rationed stands for the schema of unevaluatedProperties or unevaluatedItems.
type rationed struct {
	c *checker
	s *jsonschema.Schema
}

// pastRation is all the faults for which there is no room.
var pastRation = &jsonschema.ValidationError{ErrorKind: breach{"schema", "has unevaluated properties or items that do not fit"}}

func (r rationed) Validate(ctx *jsonschema.ValidatorContext, v any) {
	if err := ctx.Validate(r.s, v, nil); err != nil {
		if r.c.ration--; r.c.ration < 0 {
			err = pastRation
		}
		ctx.AddErr(err)
	}
}

// vagueness ranks pastRation after any other reason.
func vagueness(err *jsonschema.ValidationError) int {
	if err == pastRation {
		return 1
	}
	return 0
}

// breach is a kind of error whose text is known.
type breach struct{ keyword, text string }

func (b breach) KeywordPath() []string                   { return []string{b.keyword} }
func (b breach) LocalizedString(*message.Printer) string { return b.text }
