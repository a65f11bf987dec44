package registry

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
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

// members is properties, patternProperties, additionalProperties and propertyNames.
type members struct {
	*checker
	named   map[string]*jsonschema.Schema
	matched map[jsonschema.Regexp]*jsonschema.Schema
	others  any // nil, a bool or a schema
	names   *jsonschema.Schema
}

// Validate reports the fault of the lowest key, so that the same data gets the same answer.
func (m *members) Validate(ctx *jsonschema.ValidatorContext, v any) {
	var lowest string
	var fault error
	o, _ := v.(map[string]any)
	for key, value := range o {
		if fault != nil && key > lowest {
			continue
		}
		if err := m.check(ctx, key, value); err != nil {
			lowest, fault = key, err
		}
	}
	ctx.AddErr(fault)
}

func (m *members) check(ctx *jsonschema.ValidatorContext, key string, value any) (err error) {
	s, known := m.named[key]
	if known && !m.simple[s].fits(value) {
		err = validateAt(ctx, s, value, key)
	}
	for pattern, s := range m.matched {
		if err == nil && pattern.MatchString(key) {
			known, err = true, validateAt(ctx, s, value, key)
		}
	}
	if others, ok := m.others.(*jsonschema.Schema); ok && !known {
		err = validateAt(ctx, others, value, key)
	} else if m.others == false && !known {
		err = faultHere(ctx, &kind.AdditionalProperties{Properties: []string{key}})
	}
	if known || m.others != nil {
		ctx.EvaluatedProp(key)
	}
	if err == nil && m.names != nil && m.names.Validate(key) != nil {
		return faultHere(ctx, &kind.PropertyNames{Property: key})
	}
	return err
}

func validateAt(ctx *jsonschema.ValidatorContext, s *jsonschema.Schema, v any, step string) error {
	return ctx.Validate(s, v, []string{step})
}

func faultHere(ctx *jsonschema.ValidatorContext, k jsonschema.ErrorKind) error {
	return &jsonschema.ValidationError{InstanceLocation: slices.Clone(ctx.ValueLocation()), ErrorKind: k}
}

// elements is prefixItems and items, or what earlier drafts have for them.
type elements struct {
	*checker
	first  []*jsonschema.Schema
	rest   *jsonschema.Schema
	closed bool
}

func (e *elements) Validate(ctx *jsonschema.ValidatorContext, v any) {
	list, _ := v.([]any)
	if more := len(list) - len(e.first); e.closed && more > 0 {
		ctx.AddError(&kind.AdditionalItems{Count: more})
		return
	}
	for i, item := range list {
		s := e.rest
		if i < len(e.first) {
			s = e.first[i]
		} else if s == nil {
			return
		}
		if e.simple[s].fits(item) {
			continue
		}
		if err := validateAt(ctx, s, item, strconv.Itoa(i)); err != nil {
			ctx.AddErr(err)
			return
		}
	}
}

// contains is that keyword of a schema, with its bounds.
type contains struct{ wanted, of *jsonschema.Schema }

func (c *contains) Validate(ctx *jsonschema.ValidatorContext, v any) {
	list, isList := v.([]any)
	matches := 0
	for i, item := range list {
		if validateAt(ctx, c.wanted, item, strconv.Itoa(i)) == nil {
			if matches++; c.of.DraftVersion >= 2020 {
				ctx.EvaluatedItem(i)
			}
		}
	}
	switch least, most := c.of.MinContains, c.of.MaxContains; {
	case !isList:
	case least == nil && matches == 0:
		ctx.AddError(breach{"contains", "has no item that fits contains"})
	case least != nil && matches < *least:
		ctx.AddError(breach{"minContains", fmt.Sprintf("has %d items that fit contains, and needs %d", matches, *least)})
	case most != nil && matches > *most:
		ctx.AddError(breach{"maxContains", fmt.Sprintf("has %d items that fit contains, and may have %d", matches, *most)})
	}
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
