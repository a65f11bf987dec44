package registry

import (
	"bytes"
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"

	"harnessgateway/internal/plainjson"
)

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

// unique is uniqueItems in 8 bytes for each item, where the library keeps a map of slices.
type unique struct{}

func (unique) Validate(ctx *jsonschema.ValidatorContext, v any) {
	const indexMask = 1<<24 - 1 // above spawn.MaxValues
	list, _ := v.([]any)
	text := func(buf []byte, key uint64) []byte {
		buf, _ = plainjson.Append(buf[:0], list[key&indexMask]) // in normal form, equal values have one text
		return buf
	}
	var a, b []byte
	seed, keys := maphash.MakeSeed(), make([]uint64, len(list))
	for i := range uint64(len(list)) {
		a = text(a, i)
		keys[i] = maphash.Bytes(seed, a)&^indexMask | i
	}
	slices.Sort(keys)
	first := [2]int{0, len(list)} // the pair that ends soonest
	for i, from := 1, 0; i < len(keys); i++ {
		if keys[i]&^indexMask != keys[from]&^indexMask {
			from = i
		}
		for _, earlier := range keys[from:i] {
			if int(keys[i]&indexMask) >= first[1] {
				break
			}
			if a, b = text(a, earlier), text(b, keys[i]); bytes.Equal(a, b) {
				first = [2]int{int(earlier & indexMask), int(keys[i] & indexMask)}
			}
		}
	}
	if first[1] < len(list) {
		ctx.AddError(&kind.UniqueItems{Duplicates: first})
	}
}
