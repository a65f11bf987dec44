package dbc

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// fields reads a statement's tokens in order. After the first error every read gives zero,
// so a caller checks once, at the end.
type fields struct {
	rest []token
	err  error
}

func (f *fields) peek() token {
	if f.err != nil || len(f.rest) == 0 {
		return token{}
	}
	return f.rest[0]
}

func (f *fields) more() bool { return f.peek().kind != tokenEnd }

func (f *fields) fail(want string, found token) {
	switch {
	case f.err != nil:
	case found.kind == tokenEnd:
		f.err = fmt.Errorf("%s is missing", want)
	case found.kind == tokenUnclosed:
		f.err = errors.New("a closing quote is missing")
	default:
		f.err = fmt.Errorf("expected %s, found %.40q", want, found.text)
	}
}

func (f *fields) take(kind tokenKind, want string) token {
	t := f.peek()
	if t.kind != kind {
		f.fail(want, t)
		return token{}
	}
	f.rest = f.rest[1:]
	return t
}

// skip takes a mark if it is next.
func (f *fields) skip(mark string) bool {
	found := f.peek().is(mark)
	if found {
		f.rest = f.rest[1:]
	}
	return found
}

func (f *fields) mark(mark string) {
	if !f.skip(mark) {
		f.fail(strconv.Quote(mark), f.peek())
	}
}

// word and quoted copy their text, so that a kept name does not keep the whole file in memory.
func (f *fields) word(want string) string { return strings.Clone(f.take(tokenWord, want).text) }

func (f *fields) quoted(want string) string {
	return strings.Clone(strings.ReplaceAll(f.take(tokenString, want).text, `\"`, `"`))
}

// joined reads adjacent words as one, for "1 +" and "3 - 5".
func (f *fields) joined(want string) string {
	text := f.take(tokenWord, want).text
	for range 2 {
		if t := f.peek(); t.kind == tokenWord && (strings.HasSuffix(text, "-") || strings.ContainsAny(t.text[:1], "+-")) {
			text += f.take(tokenWord, want).text
		}
	}
	return text
}

// value reads an attribute's value, quoted or not.
func (f *fields) value() string {
	if f.peek().kind == tokenWord {
		return f.word("a value")
	}
	return f.quoted("a value")
}

func (f *fields) unsigned(want string, limit uint64) uint64 {
	t := f.take(tokenWord, want)
	n, err := parseUnsigned(t.text)
	if err != nil {
		f.fail(want, t)
	} else if n > limit {
		f.err = fmt.Errorf("%s of %d is over the limit of %d", want, n, limit)
	}
	if f.err != nil {
		return 0
	}
	return n
}

func parseUnsigned(s string) (uint64, error) {
	if len(s) > 2 && strings.EqualFold(s[:2], "0x") {
		return strconv.ParseUint(s[2:], 16, 64)
	}
	return strconv.ParseUint(strings.TrimPrefix(s, "+"), 10, 64)
}

// integer reads a raw value. One over 2^63 wraps, as Signal.Labels has it.
func (f *fields) integer(want string) int64 {
	t := f.take(tokenWord, want)
	digits, negative := strings.CutPrefix(strings.TrimSuffix(t.text, ".0"), "-")
	n, err := parseUnsigned(digits)
	if err != nil {
		f.fail(want, t)
	}
	if negative {
		return -int64(n)
	}
	return int64(n)
}

// bound reads a minimum or maximum. Tools round the largest double upwards, so it may be infinite.
func (f *fields) bound(want string) float64 {
	t := f.take(tokenWord, want)
	x, err := strconv.ParseFloat(t.text, 64)
	if err != nil && !errors.Is(err, strconv.ErrRange) || math.IsNaN(x) {
		f.fail(want, t)
	}
	return max(-math.MaxFloat64, min(x, math.MaxFloat64))
}

func (f *fields) number(want string) float64 {
	t := f.peek()
	x := f.bound(want)
	if math.Abs(x) == math.MaxFloat64 {
		f.fail(want, t)
	}
	if x == 0 {
		return 0 // not -0
	}
	return x
}
