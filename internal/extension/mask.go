package extension

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"harnessgateway/spawn"
)

// What takes the place of text. Each still passes the format that a schema is likely to ask for.
const (
	maskedText  = "***"
	maskedVIN   = "XXXXXXXXXXXXXXXXX"
	maskedEmail = "masked@example.invalid"
)

// Mask returns a masked copy of an object in normal form. Every value keeps its JSON type, and
// masking the result again changes nothing.
func (s *Set) Mask(o spawn.Object) spawn.Object {
	m := masker{rules: &s.rules}
	return m.object(o, plain)
}

type masker struct {
	*rules
	path path
}

func (m *masker) value(v any, t treatment) any {
	switch v := v.(type) {
	case spawn.Object:
		return m.object(v, t)
	case []any:
		if t == place {
			t = coordinate
		}
		out := make([]any, len(v))
		for i, e := range v {
			out[i] = m.value(e, t)
		}
		return out
	case string:
		return m.text(v, t)
	case bool:
		return v && t < secret
	case nil:
		return nil
	}
	if t >= secret {
		return int64(0)
	}
	if f, ok := v.(float64); ok && t == coordinate {
		return m.round(f)
	}
	return v
}

func (m *masker) object(o spawn.Object, outer treatment) spawn.Object {
	out := make(spawn.Object, len(o))
	renamed := spawn.Object{}
	_, isSeries := o["t_ms"]
	for key, v := range o {
		before := m.path
		shown := m.withoutVINs(key)
		m.path.push(shown)
		t := m.treat(&m.path, outer)
		if isSeries && key == "t_ms" {
			t = plain
		}
		if shown == key {
			out[key] = m.value(v, t)
		} else {
			renamed[key] = m.value(v, t)
		}
		m.path.pop(before)
	}
	// Two VINs as keys become one text, so the later ones are numbered.
	n := 1
	for _, key := range slices.Sorted(maps.Keys(renamed)) {
		base := m.withoutVINs(key)
		name := base
		for _, taken := out[name]; taken; _, taken = out[name] {
			n++
			name = base + "#" + strconv.Itoa(n)
		}
		out[name] = renamed[key]
	}
	return out
}

var (
	decimal = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[0-9]+(?:\.[0-9]+)+`) })
	email   = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[^@\s]+@[^@\s]+$`) })
)

func (m *masker) text(s string, t treatment) string {
	switch {
	case t == opaque:
		return ""
	case t == secret && (s == maskedVIN || isVIN(s)):
		return maskedVIN
	case t == secret && email().MatchString(s):
		return maskedEmail
	case t == secret && s != "":
		return maskedText
	case t == coordinate || t == place:
		s = decimal().ReplaceAllStringFunc(s, func(number string) string {
			whole, fraction, _ := strings.Cut(number, ".")
			f, err := strconv.ParseFloat(number, 64)
			if err != nil || len(whole) > 3 || len(fraction) <= m.decimals {
				return number
			}
			return strconv.FormatFloat(f, 'f', m.decimals, 64)
		})
	}
	return m.withoutVINs(s)
}

// round goes through decimal text, so that the result prints short and rounds to itself.
func (m *masker) round(f float64) any {
	var buf [32]byte
	f, _ = strconv.ParseFloat(string(strconv.AppendFloat(buf[:0], f, 'f', m.decimals, 64)), 64)
	if f > -1<<53 && f < 1<<53 && f == float64(int64(f)) {
		return int64(f) // the normal form of a whole number
	}
	return f
}

// withoutVINs replaces each word that is a VIN, or "VIN" and one.
func (m *masker) withoutVINs(s string) string {
	if !m.vins {
		return s
	}
	var out []byte
	for start, end := 0, 0; start+len(maskedVIN) <= len(s); start = end + 1 {
		for end = start; end < len(s) && (isDigit(s[end]) || isLetter(s[end])); {
			end++
		}
		if end-start == len(maskedVIN)+3 && strings.EqualFold(s[start:start+3], "vin") {
			start += 3
		}
		if isVIN(s[start:end]) {
			if out == nil {
				out = []byte(s)
			}
			copy(out[start:], maskedVIN)
		}
	}
	if out == nil {
		return s
	}
	return string(out)
}

// isVIN does not test the check digit, which only some markets use.
func isVIN(s string) bool {
	if len(s) != len(maskedVIN) || strings.ContainsAny(s, "IOQioq") {
		return false
	}
	digits := 0
	for _, c := range []byte(s) {
		if isDigit(c) {
			digits++
		} else if !isLetter(c) {
			return false
		}
	}
	return digits > 0 && digits < len(s)
}

func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' }
