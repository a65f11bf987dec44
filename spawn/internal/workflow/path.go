package workflow

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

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

const namePattern = `[\pL_][\pL\pN_]*`

var (
	plainName = regexp.MustCompile(`^` + namePattern + `$`)
	dotted    = regexp.MustCompile(`^\.([\pL\pN_]+)`)
	// A hyphen is part of a name, unless a number or a call follows it: $.a-1 and $.a-len(x) subtract.
	hyphenated = regexp.MustCompile(`^-(?:[\pL_][\pL\pN_]*\(?|\d[\pL\pN_]*(?:\.[\pL_]|\[|-\pL))`)
	wordAfter  = regexp.MustCompile(`^-[\pL\pN_]+`)
	bracketed  = regexp.MustCompile(`^\[\s*(?:(-?\d{1,9})|("(?:[^"\\]|\\.)*")|'([^'\\]*)')\s*\]`)
)

// cutPath reads the path at the start of text, which is a $, and returns what follows it.
func cutPath(text string) (p path, rest string, err error) {
	for rest = text[1:]; ; {
		if m := dotted.FindStringSubmatch(rest); m != nil {
			n := len(m[0])
			for h := hyphenated.FindString(rest[n:]); h != "" && !strings.HasSuffix(h, "("); h = hyphenated.FindString(rest[n:]) {
				n += len(wordAfter.FindString(rest[n:]))
			}
			p, rest = append(p, segment{key: rest[1:n]}), rest[n:]
			continue
		}
		m := bracketed.FindStringSubmatch(rest)
		if m == nil {
			break
		}
		s := segment{key: m[3], isIndex: m[1] != ""}
		if s.isIndex {
			s.index, err = strconv.Atoi(m[1])
		} else if m[2] != "" {
			s.key, err = strconv.Unquote(m[2])
		}
		if err != nil {
			return nil, "", fmt.Errorf("%s is not a quoted key", m[2])
		}
		p, rest = append(p, s), rest[len(m[0]):]
	}
	switch {
	case strings.HasPrefix(rest, "[*") || strings.HasPrefix(rest, ".*") || strings.HasPrefix(rest, "[?"):
		return nil, "", errors.New("a path has no wildcards or filters; write map($.step.list, .field) or filter($.step.list, .field > 1)")
	case len(p) == 0 && dotted.MatchString("."+rest):
		return nil, "", errors.New("a path starts with $ and a dot, as in $.input.speed")
	}
	return p, rest, nil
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
	case plainName.MatchString(s.key):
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
