package workflow

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"harnessgateway/internal/formula"
	"harnessgateway/spawn"
)

// path leads into an object, as in $.input.capture["Vehicle.Speed"].v[-1].
type path []segment

// segment is a key, or a place in a list; a negative one counts from the end.
type segment struct {
	key     string
	index   int
	isIndex bool
}

// cutPath reads the path at the start of text, which is a $, and returns what follows it.
func cutPath(text string) (p path, rest string, err error) {
	for rest = text[1:]; ; {
		s, length, err := nextSegment(rest)
		if err != nil {
			return nil, "", err
		} else if length == 0 {
			break
		}
		p, rest = append(p, s), rest[length:]
	}
	switch {
	case strings.HasPrefix(rest, "[*") || strings.HasPrefix(rest, ".*") || strings.HasPrefix(rest, "[?"):
		return nil, "", errors.New("a path has no wildcards or filters; write map($.step.list, .field) or filter($.step.list, .field > 1)")
	case len(p) == 0 && leading(rest, inName) != "":
		return nil, "", errors.New("a path starts with $ and a dot, as in $.input.speed")
	}
	return p, rest, nil
}

// nextSegment reads .key, [index], ["key"] or ['key']. The length is 0 if text starts with none.
func nextSegment(text string) (s segment, length int, err error) {
	if after, ok := strings.CutPrefix(text, "."); ok {
		if s.key = dottedKey(after); s.key != "" {
			length = 1 + len(s.key)
		}
		return s, length, nil
	}
	inner, opened := strings.CutPrefix(text, "[")
	inner = strings.TrimLeft(inner, spaces)
	token := cmp.Or(formula.Quoted(inner), wholeNumber(inner))
	rest, closed := strings.CutPrefix(strings.TrimLeft(inner[len(token):], spaces), "]")
	switch {
	case !opened || !closed || token == "" || token[0] == '`' || token[0] == '\'' && strings.Contains(token, `\`):
		return s, 0, nil
	case token[0] == '\'':
		s.key = token[1 : len(token)-1]
	case token[0] == '"':
		if s.key, err = strconv.Unquote(token); err != nil {
			return s, 0, fmt.Errorf("%s is not a quoted key", token)
		}
	default:
		s.isIndex = true
		s.index, err = strconv.Atoi(token)
	}
	return s, len(text) - len(rest), err
}

func (p path) String() string {
	text := []byte("$")
	for _, s := range p {
		text = append(text, s.String()...)
	}
	return string(text)
}

func (s segment) String() string {
	switch {
	case s.isIndex:
		return "[" + strconv.Itoa(s.index) + "]"
	case leading(s.key, startsName) != "" && word(s.key) == s.key:
		return "." + s.key
	}
	return "[" + strconv.Quote(s.key) + "]"
}

// root returns the first key, which in a run's data is a step's name or one of the reserved ones.
func (p path) root() string {
	if len(p) == 0 {
		return ""
	}
	return p[0].key
}

func (p path) get(data spawn.Object) (v any, found bool) {
	v = data
	for _, s := range p {
		if !s.isIndex {
			o, _ := v.(spawn.Object)
			if v, found = o[s.key]; !found {
				return nil, false
			}
			continue
		}
		list, _ := v.([]any)
		i := s.index
		if i < 0 {
			i += len(list)
		}
		if i < 0 || i >= len(list) {
			return nil, false
		}
		v = list[i]
	}
	return v, true
}
