package spawn

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/fxamacker/cbor/v2"

	"harnessgateway/internal/codec"
	"harnessgateway/internal/suggest"
)

// Limits on a request, and on an agent's output, in either encoding.
const (
	// MaxSize leaves room for a request's other fields around 16 MiB of data.
	MaxSize   = 16<<20 + 64<<10
	MaxDepth  = 64
	MaxValues = codec.MaxElements
)

// Encoding is one of the two encodings of the protocol's data model. Its value is the media type.
type Encoding string

// The encodings.
const (
	JSON Encoding = "application/json"
	CBOR Encoding = "application/cbor" // written deterministically
)

// Marshal encodes one of this package's types, or user data.
func Marshal[T any](e Encoding, v T) ([]byte, error) {
	if e == CBOR {
		return codec.Marshal(v)
	}
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	err := enc.Encode(v)
	return buf.Bytes(), err
}

// ParseObject decodes an object in its normal form (see Normalize). Its errors are *Error.
func ParseObject(e Encoding, data []byte) (Object, error) {
	if len(data) > MaxSize {
		return nil, tooLarge("larger than 16 MiB")
	}
	parse := parseJSON
	if e == CBOR {
		parse = parseCBOR
	}
	v, err := parse(data)
	if err != nil {
		return nil, err
	}
	o, ok := v.(Object)
	if !ok {
		return nil, &Error{Code: CodeInvalidRequest, Rule: "type", Message: "must be an object"}
	}
	return Normalize(o)
}

func parseJSON(data []byte) (v any, err error) {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if !utf8.Valid(data) {
		return nil, malformed("JSON", errors.New("the text is not UTF-8"))
	}
	keys, err := measureJSON(data)
	if err != nil {
		return nil, err
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.UseNumber()
	if err := dec.Decode(&v); errors.Is(err, io.EOF) {
		return nil, malformed("JSON", errors.New("it is empty"))
	} else if err != nil {
		return nil, malformed("JSON", err)
	}
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return nil, malformed("JSON", errors.New("more text follows the first value"))
	}
	if countKeys(v) != keys {
		return nil, malformed("JSON", errors.New("an object has the same key twice"))
	}
	return v, nil
}

func parseCBOR(data []byte) (v any, err error) {
	if codec.CountItems(data) > MaxValues {
		return nil, errTooManyValues()
	}
	err = codec.Unmarshal(data, &v)
	if _, deep := errors.AsType[*cbor.MaxNestedLevelError](err); deep {
		return nil, errTooDeep()
	} else if err != nil {
		return nil, malformed("CBOR", err)
	}
	return v, nil
}

// measureJSON applies the limits before any memory is spent on values, and counts the keys,
// because the decoder lets a repeated one overwrite the first.
func measureJSON(data []byte) (keys int, err error) {
	values, depth, inString := 1, 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			inString = !inString
		case inString && c == '\\':
			i++
		case inString:
		case c == ':':
			keys++
		case c == ',':
			values++
		case c == '[' || c == '{':
			values++
			if depth++; depth > MaxDepth {
				return 0, errTooDeep()
			}
		case c == ']' || c == '}':
			depth--
		}
	}
	if values+keys > MaxValues {
		return 0, errTooManyValues()
	}
	return keys, nil
}

func countKeys(v any) (n int) {
	switch v := v.(type) {
	case Object:
		for _, e := range v {
			n += 1 + countKeys(e)
		}
	case []any:
		for _, e := range v {
			n += countKeys(e)
		}
	}
	return n
}

func malformed(encoding string, err error) error {
	return &Error{Code: CodeInvalidRequest, Rule: "syntax", Message: fmt.Sprintf("not valid %s: %v", encoding, err)}
}

func tooLarge(message string) *Error {
	return &Error{Code: CodeTooLarge, Rule: "limit", Message: message}
}

func errTooDeep() *Error { return tooLarge(fmt.Sprintf("nested deeper than %d levels", MaxDepth)) }

func errTooManyValues() *Error {
	return tooLarge(fmt.Sprintf("more than %d keys and values", MaxValues))
}

// ParseRequest decodes a request and refuses unknown fields. Its errors are *Error.
func ParseRequest(e Encoding, data []byte) (Request, error) {
	o, err := ParseObject(e, data)
	if err != nil {
		return Request{}, err
	}
	if err := unknownField[Request](o, ""); err != nil {
		return Request{}, err
	}
	constraints, _ := o["constraints"].(Object)
	if err := unknownField[Constraints](constraints, "constraints."); err != nil {
		return Request{}, err
	}
	input, present := o["input_data"]
	delete(o, "input_data")

	// The few other fields go through JSON, so both encodings meet one set of rules.
	var req Request
	rest, err := json.Marshal(o)
	if err == nil {
		err = json.Unmarshal(rest, &req)
	}
	if err != nil {
		return Request{}, fieldError(err)
	}
	var isObject bool
	req.InputData, isObject = input.(Object)
	switch {
	case req.AgentType == "":
		return Request{}, &Error{Code: CodeInvalidRequest, Field: "agent_type", Rule: "required", Message: "is required"}
	case !present:
		return Request{}, &Error{Code: CodeInvalidRequest, Field: "input_data", Rule: "required", Message: "is required"}
	case !isObject:
		return Request{}, &Error{Code: CodeInvalidRequest, Field: "input_data", Rule: "type", Message: "must be an object"}
	}
	return req, nil
}

func fieldsOf[T any]() (names []string) {
	for f := range reflect.TypeFor[T]().Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		names = append(names, name)
	}
	return names
}

// unknownField refuses a key of o that T lacks.
func unknownField[T any](o Object, prefix string) error {
	known := fieldsOf[T]()
	for _, name := range slices.Sorted(maps.Keys(o)) {
		if slices.Contains(known, name) {
			continue
		}
		message := "is not one of " + strings.Join(known, ", ") + suggest.Hint(name, known)
		if slices.Contains(fieldsOf[Constraints](), name) {
			message = "belongs under constraints"
		}
		return &Error{Code: CodeInvalidRequest, Field: fmt.Sprintf("%s%.64s", prefix, name), Rule: "unknown", Message: message}
	}
	return nil
}

var kindNames = map[reflect.Kind]string{
	reflect.Float64: "a number", reflect.Int: "a whole number", reflect.String: "text",
	reflect.Slice: "a list", reflect.Map: "an object", reflect.Struct: "an object",
}

func fieldError(err error) error {
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return &Error{Code: CodeInvalidRequest, Field: e.Field, Rule: "type", Message: "takes " + kindNames[e.Type.Kind()] + ", not this " + e.Value}
	}
	// Size is the only field that parses itself.
	return &Error{Code: CodeInvalidRequest, Field: "constraints.memory", Rule: "format", Message: fmt.Sprintf("%.400s", err)}
}
