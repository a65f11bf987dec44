package trigger

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"harnessgateway/internal/formula"
)

const (
	maxSource = 4096
	// a < b < c holds b twice, so the work can double with each level of brackets.
	maxDepth = 12
)

var (
	// A quoted text, to be left alone, or a run of words joined by dots.
	token  = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|` + "`[^`]*`" + `|[\pL\w]+(?:\.[\pL\w]+)*(?:@\w+)?`)
	number = regexp.MustCompile(`^(?:0[xXbBoO][[:xdigit:]_]+|\d[\d_]*(?:\.[\d_]+)?(?:[eE]\d*)?)$`)
	// Names that a DBC allows and the syntax does not.
	awkward = regexp.MustCompile(`^\d.*\.|\.\d|@|\.not\b|^(?:not|in|or|and|matches|contains|startsWith|endsWith|let|if|else|true|false|nil)\.`)
)

// parse reads an expression. It first quotes what is natural to write here but is not in the syntax:
// durations such as 5s, and signal names such as 4WD.2ND_GEAR, in.Volts or EEC1.Speed@0.
func parse(source string) (*formula.Node, error) {
	if len(source) > maxSource {
		return nil, fmt.Errorf("an expression is limited to %d bytes", maxSource)
	}
	if strings.TrimSpace(source) == "" {
		return nil, errors.New("the expression is empty")
	}
	depth := 0
	for _, r := range token.ReplaceAllString(source, "") {
		if strings.ContainsRune(")]}", r) {
			depth = max(depth-1, 0)
		} else if strings.ContainsRune("([{", r) {
			depth++
		}
		if depth > maxDepth {
			return nil, fmt.Errorf("an expression is limited to %d levels of brackets", maxDepth)
		}
	}
	tree, err := formula.Parse(token.ReplaceAllStringFunc(source, respell))
	if err != nil {
		return nil, fmt.Errorf("%w in %q%s", err, source, syntaxHint(err.Error()))
	}
	return tree, nil
}

func respell(word string) string {
	if strings.ContainsAny(word[:1], "\"'`") || number.MatchString(word) {
		return word
	}
	if _, err := time.ParseDuration(word); err == nil {
		return strconv.Quote(word)
	}
	if awkward.MatchString(word) {
		return "signal(" + strconv.Quote(word) + ")"
	}
	return word
}

func syntaxHint(message string) string {
	for _, h := range [][2]string{
		{`Operator("=")`, "compare with =="},
		{`Operator("&")`, "join conditions with &&, or test a bit with bitand(x, 4) != 0"},
		{`Identifier("AND")`, "write and or &&"},
		{`Identifier("OR")`, "write or or ||"},
		{`Operator(",")`, "write decimals with a point"},
	} {
		if strings.Contains(message, h[0]) {
			return " (" + h[1] + ")"
		}
	}
	return ""
}

// signalName returns the name that a node spells, if it is one.
func signalName(n *formula.Node) (string, bool) {
	switch {
	case n.Kind == formula.Member && n.Name == "":
		owner, ok := signalName(n.Args[0])
		part, isText := n.Args[1].Text()
		return owner + "." + part, ok && isText
	case n.Kind == formula.Call && n.Name == "signal" && len(n.Args) == 1:
		return n.Args[0].Text()
	}
	return n.Name, n.Kind == formula.Name
}
