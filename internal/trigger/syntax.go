package trigger

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser"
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
	// Names that a DBC allows and expr does not.
	awkward = regexp.MustCompile(`^\d.*\.|\.\d|@|\.not\b|^(?:not|in|or|and|matches|contains|startsWith|endsWith|let|if|else|true|false|nil)\.`)
)

// parse reads an expression. It first quotes what is natural to write here but is not expr:
// durations such as 5s, and signal names such as 4WD.2ND_GEAR, in.Volts or EEC1.Speed@0.
func parse(source string) (ast.Node, error) {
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
	tree, err := parser.Parse(token.ReplaceAllStringFunc(source, respell))
	if syntax, ok := errors.AsType[*file.Error](err); ok {
		return nil, fmt.Errorf("%s in %q%s", syntax.Message, source, syntaxHint(syntax.Message))
	} else if err != nil {
		return nil, err
	}
	return tree.Node, nil
}

func respell(word string) string {
	if strings.ContainsAny(word[:1], "\"'`") {
		return word
	}
	if number.MatchString(word) {
		// expr refuses an integer that an int cannot hold, and a board's int may have 32 bits.
		if n, err := strconv.ParseUint(word, 0, 64); err == nil && n > math.MaxInt32 {
			return strconv.FormatUint(n, 10) + ".0"
		}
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
func signalName(n ast.Node) (string, bool) {
	switch n := n.(type) {
	case *ast.IdentifierNode:
		return n.Value, true
	case *ast.MemberNode:
		owner, ok := signalName(n.Node)
		if part, isText := n.Property.(*ast.StringNode); ok && isText {
			return owner + "." + part.Value, true
		}
	case *ast.CallNode:
		if callee, _ := signalName(n.Callee); callee == "signal" && len(n.Arguments) == 1 {
			if name, ok := n.Arguments[0].(*ast.StringNode); ok {
				return name.Value, true
			}
		}
	}
	return "", false
}
