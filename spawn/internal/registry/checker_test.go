package registry

import (
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"pgregory.net/rapid"

	"harnessgateway/internal/conf"
	"harnessgateway/internal/property"
	"harnessgateway/spawn"
)

func schemaOf(tb rapid.TB, source any) *Schema {
	if text, ok := source.(string); ok {
		var err error
		if source, err = spawn.ParseObject(spawn.JSON, []byte(text)); err != nil {
			tb.Fatal(err)
		}
	}
	var problems conf.Problems
	s := (&Manifest{Dir: "/agents"}).compileSchema(&source, "input_schema", &problems)
	if err := problems.Err(); err != nil {
		tb.Fatal(err)
	}
	return s
}

var keys = rapid.SampledFrom([]string{"a", "ab", "b"})

func data(depth int) *rapid.Generator[any] {
	scalar := rapid.SampledFrom([]any{int64(1), "x", 1.5, 1e300, nil})
	if depth == 0 {
		return scalar
	}
	inner := data(depth - 1)
	return rapid.OneOf(scalar, rapid.SliceOfN(inner, 0, 3).AsAny(), rapid.MapOfN(keys, inner, 0, 3).AsAny())
}

func drawSchema(t *rapid.T, depth int, old bool) any {
	if depth == 0 {
		return rapid.SampledFrom([]any{
			true, true, false, spawn.Object{"$ref": "#"}, spawn.Object{"type": "string"}, spawn.Object{"type": []any{"integer", "array"}},
			spawn.Object{"type": "number", "maximum": 1},
		}).Draw(t, "leaf")
	}
	inner := func() any { return drawSchema(t, rapid.IntRange(0, depth-1).Draw(t, "depth"), old) }
	s := spawn.Object{}
	for _, keyword := range rapid.SliceOfN(rapid.SampledFrom([]string{
		"properties", "required", "items", "additionalProperties", // twice, for more simple schemas
		"properties", "patternProperties", "additionalProperties", "propertyNames", "unevaluatedProperties", "dependentSchemas",
		"prefixItems", "items", "additionalItems", "contains", "minContains", "maxContains", "unevaluatedItems", "allOf", "anyOf", "oneOf", "not", "if", "then", "uniqueItems",
	}), 1, 4).Draw(t, "keywords") {
		switch keyword {
		case "properties", "patternProperties", "dependentSchemas":
			s[keyword] = spawn.Object{keys.Draw(t, "key"): inner()}
		case "prefixItems", "allOf", "anyOf", "oneOf":
			if old && keyword == "prefixItems" {
				keyword = "items"
			}
			s[keyword] = []any{inner(), inner()}
		case "minContains", "maxContains":
			s[keyword] = rapid.IntRange(0, 2).Draw(t, "count")
		case "uniqueItems":
			s[keyword] = true
		case "required":
			s[keyword] = []any{keys.Draw(t, "key")}
		case "propertyNames":
			s[keyword] = spawn.Object{"maxLength": 1}
		default:
			s[keyword] = inner()
		}
	}
	return s
}

func TestCheckerAgreesWithTheLibrary(t *testing.T) {
	values := data(2)
	property.Check(t, func(t *rapid.T) {
		old := rapid.Bool().Draw(t, "old")
		source := drawSchema(t, 3, old).(spawn.Object)
		if old {
			source["$schema"] = "https://json-schema.org/draft/2019-09/schema"
		}
		s := schemaOf(t, source)
		for range 50 {
			v := values.Draw(t, "value")
			if got, want := s.checker.validate(v), s.compiled.Validate(v); (got == nil) != (want == nil) {
				t.Fatalf("%v against %v: got %v, want %v", v, source, explain("", got), want)
			}
		}
	})
}

func TestUniqueItemsNamesTheFirstRepeat(t *testing.T) {
	s := schemaOf(t, `{"properties": {"v": {"uniqueItems": true}}}`)
	for list, want := range map[string]string{
		`[1, "1", [1], {"1": 1}, 1.5, null, "null"]`:         "<nil>",
		`[7, 1, {"a": 1, "b": 2}, {"b": 2.0, "a": 1}, 7, 1]`: "input_data.v: items at 2 and 3 are equal",
		`[1e18, 0, 1000000000000000000, 0, 0]`:               "input_data.v: items at 0 and 2 are equal",
	} {
		input, _ := spawn.ParseObject(spawn.JSON, []byte(`{"v": `+list+`}`))
		if got := fmt.Sprint(s.Check("input_data", input)); got != want {
			t.Errorf("%s: %s", list, got)
		}
	}
}

// manyFaults are schemas that each of the n elements or members of "v" breaks, with the refusal.
func manyFaults(n int) (cases []faulty) {
	list, object, tree := make([]any, n), spawn.Object{}, any(int64(1))
	for i := range list {
		list[i], object["k"+strconv.Itoa(i)] = int64(1), int64(1)
	}
	for size := 2; size <= n; size *= 2 {
		tree = spawn.Object{"l": tree, "r": tree}
	}
	return []faulty{
		{`"items": {"type": "string"}`, list, "input_data.v.0 type"},
		{`"contains": {"type": "string"}`, list, "input_data.v contains"},
		{`"anyOf": [{"items": false}, {"type": "null"}]`, list, "input_data.v anyOf"},
		{`"unevaluatedItems": {"type": "string"}`, list, ""},
		{`"additionalProperties": {"type": "string"}`, object, "input_data.v.k0 type"},
		{`"additionalProperties": false`, object, "input_data.v.k0 additionalProperties"},
		{`"patternProperties": {"^k": {"type": "string"}}`, object, "input_data.v.k0 type"},
		{`"propertyNames": {"maxLength": 1}`, object, "input_data.v propertyNames"},
		{`"unevaluatedProperties": {"type": "string"}`, object, ""},
		{`"$dynamicAnchor": "n", "type": "object", "properties": {"l": {"$dynamicRef": "#n"}, "r": {"$dynamicRef": "#n"}}`, tree, ""},
	}
}

type faulty struct {
	keywords string
	v        any
	refusal  string // field and rule, where only one is right
}

func (c faulty) schema(tb testing.TB) *Schema {
	return schemaOf(tb, `{"properties": {"v": {`+c.keywords+`}}}`)
}

func distinct(err *jsonschema.ValidationError, seen map[*jsonschema.ValidationError]bool) int {
	seen[err] = true
	for _, cause := range err.Causes {
		distinct(cause, seen)
	}
	return len(seen)
}

func TestManyFaultsKeepFewErrors(t *testing.T) {
	for _, c := range manyFaults(5000) {
		s, input := c.schema(t), spawn.Object{"v": c.v}
		all, _ := errors.AsType[*jsonschema.ValidationError](s.checker.validate(input))
		if n := distinct(all, map[*jsonschema.ValidationError]bool{}); n > 1010 {
			t.Errorf("%s: %d errors", c.keywords, n)
		}
		e, _ := errors.AsType[*spawn.Error](s.Check("input_data", input))
		if got := e.Field + " " + e.Rule; c.refusal != "" && got != c.refusal || c.refusal == "" && e.Rule != "type" {
			t.Errorf("%s: got %s: %s", c.keywords, got, e.Message)
		}
	}
}

// BenchmarkManyFaults gives the memory that the errors of a million wrong values hold, beside the
// library's own.
func BenchmarkManyFaults(b *testing.B) {
	held := func(validate func(any) error, v any) float64 {
		var before, after runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&before)
		err := validate(v)
		runtime.GC()
		if runtime.ReadMemStats(&after); err == nil {
			b.Fatal("it passes")
		}
		runtime.KeepAlive(err)
		return max(0, float64(after.HeapAlloc)-float64(before.HeapAlloc)) / 1e6
	}
	for _, c := range manyFaults(1_000_000) {
		var name string
		_, _ = fmt.Sscanf(c.keywords, "%q", &name) // each begins with one
		b.Run(name, func(b *testing.B) {
			s, input := c.schema(b), spawn.Object{"v": c.v}
			for b.Loop() {
				b.ReportMetric(held(s.checker.validate, input), "MB")
				b.ReportMetric(held(s.compiled.Validate, input), "library-MB")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}
