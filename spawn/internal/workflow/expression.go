package workflow

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/vm"

	"harnessgateway/spawn"
	"harnessgateway/spawn/internal/registry"
)

const (
	maxSource = 4096
	// a < b < c holds b twice, so the work can double with each level of brackets.
	maxBrackets = 10
)

// expression is expr's language, with paths. Each path is read ahead into a slot, so that one
// which leads nowhere is null and no error.
type expression struct {
	source  string
	paths   []path
	program *vm.Program // nil for a path alone
	// compared has, by slot, the type of a constant that the path is compared with.
	compared map[int]registry.Types
}

// slots is a program's environment. The scanner leaves no other $ in it.
type slots struct {
	Values []any `expr:"$"`
}

var (
	quoted    = regexp.MustCompile(`^(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|` + "`[^`]*`)")
	templated = regexp.MustCompile(`\{\{\s*\$\.`)
	word      = regexp.MustCompile(`^(?:[\pL_][\pL\pN_]*|\d[\w.]*)`)
)

func compileExpression(source string) (*expression, error) {
	e := &expression{source: strings.TrimSpace(source), compared: map[int]registry.Types{}}
	switch {
	case len(e.source) > maxSource:
		return nil, fmt.Errorf("an expression is limited to %d bytes", maxSource)
	case e.source == "":
		return nil, errors.New("the expression is empty")
	}
	text, err := e.scan()
	if err == nil && text != "$[0]" {
		// A run repeats an evaluation after a restart, and must get the same value.
		e.program, err = expr.Compile(text, expr.Env(slots{}), expr.Patch(e), expr.DisableBuiltin("now"))
	}
	if err != nil {
		return nil, fmt.Errorf("%s in %q", explain(err), e.source)
	}
	return e, nil
}

// compileCondition takes {{ }} for brackets, as those who think of a condition as a template write it.
func compileCondition(source string) (*expression, error) {
	if len(source) > maxSource {
		return compileExpression(source) // which refuses it
	}
	var out strings.Builder
	for source != "" {
		token := max(source[:1], quoted.FindString(source))
		if inner, ok := strings.CutPrefix(source, "{{"); ok {
			if end := templateEnd(inner); end >= 0 {
				out.WriteString("(" + strings.TrimSpace(inner[:end]) + ")")
				source = inner[end+len("}}"):]
				continue
			}
		} else if templated.MatchString(token) {
			return nil, fmt.Errorf("%s is only text; write the path with no quotes around it", token)
		}
		out.WriteString(token)
		source = source[len(token):]
	}
	return compileExpression(out.String())
}

// scan collects the paths, and returns the source with a slot in the place of each.
func (e *expression) scan() (string, error) {
	var out strings.Builder
	for rest, depth := e.source, 0; rest != ""; {
		if rest[0] == '$' {
			p, after, err := cutPath(rest)
			if err != nil {
				return "", err
			}
			fmt.Fprintf(&out, "$[%d]", len(e.paths))
			e.paths, rest = append(e.paths, p), after
			continue
		}
		token := max(rest[:1], quoted.FindString(rest), word.FindString(rest))
		switch rest = rest[len(token):]; token {
		case "(", "[", "{":
			if depth++; depth > maxBrackets {
				return "", fmt.Errorf("more than %d levels of brackets", maxBrackets)
			}
		case ")", "]", "}":
			depth = max(0, depth-1)
		case "null":
			token = "nil"
		}
		if n, err := strconv.ParseUint(token, 10, 64); err == nil && n > math.MaxInt {
			token += ".0"
		}
		out.WriteString(token)
	}
	return out.String(), nil
}

func explain(err error) string {
	e, ok := errors.AsType[*file.Error](err)
	switch {
	case !ok:
		return err.Error()
	case strings.HasPrefix(e.Message, "unknown name"):
		return e.Message + " (a path starts with $. and text goes in quotes)"
	case strings.Contains(e.Message, `Operator("=")`):
		return e.Message + " (compare with ==)"
	}
	return fmt.Sprintf("%.200s", e.Message)
}

// Visit makes a null fail only its own comparison, so that `a > 1 || b > 1` can do without a.
func (e *expression) Visit(node *ast.Node) {
	instead := func(operand *ast.Node, v ast.Node) {
		if _, ok := slotOf(*operand); ok {
			*operand = &ast.BinaryNode{Operator: "??", Left: *operand, Right: v}
		}
	}
	switch n := (*node).(type) {
	case *ast.UnaryNode:
		if n.Operator == "!" || n.Operator == "not" {
			instead(&n.Node, &ast.BoolNode{})
		}
	case *ast.BinaryNode:
		for operand, other := range map[*ast.Node]ast.Node{&n.Left: n.Right, &n.Right: n.Left} {
			switch n.Operator {
			case "&&", "||", "and", "or":
				instead(operand, &ast.BoolNode{})
			case "==", "!=":
				e.noteComparison(*operand, other)
			case "<", "<=", ">", ">=":
				e.noteComparison(*operand, other)
				instead(operand, &ast.ConstantNode{Value: math.NaN()})
			}
		}
	}
}

func (e *expression) noteComparison(operand, other ast.Node) {
	if slot, ok := slotOf(operand); ok {
		switch other.(type) {
		case *ast.IntegerNode, *ast.FloatNode:
			e.compared[slot] = registry.Number
		case *ast.StringNode:
			e.compared[slot] = registry.String
		case *ast.BoolNode:
			e.compared[slot] = registry.Boolean
		}
	}
}

func slotOf(n ast.Node) (int, bool) {
	if m, ok := n.(*ast.MemberNode); ok {
		owner, _ := m.Node.(*ast.IdentifierNode)
		if i, ok := m.Property.(*ast.IntegerNode); ok && owner != nil && owner.Value == "$" {
			return i.Value, true
		}
	}
	return 0, false
}

// eval returns no value, and no error, if the expression cannot do without something that is missing.
func (e *expression) eval(data spawn.Object) (v any, found bool, err error) {
	if e.program == nil {
		v, found = e.paths[0].get(data)
		return v, found, nil
	}
	env, whole := slots{make([]any, len(e.paths))}, true
	for i, p := range e.paths {
		v, _ := p.get(data)
		env.Values[i], whole = widen(v), whole && v != nil
	}
	if v, err = expr.Run(e.program, env); err != nil && whole {
		return nil, false, fmt.Errorf("%s in %q", explain(err), e.source)
	}
	return v, err == nil, nil
}

// widen keeps expr from cutting a number down to an int, which on a board may have 32 bits.
func widen(v any) any {
	switch n := v.(type) {
	case int64:
		if n != int64(int(n)) {
			return float64(n)
		}
	case uint64:
		return float64(n)
	}
	return v
}

// holds evaluates a condition. One that is missing or null does not hold.
func (e *expression) holds(data spawn.Object) (bool, error) {
	v, _, err := e.eval(data)
	b, isBool := v.(bool)
	if err == nil && v != nil && !isBool {
		err = fmt.Errorf("%q is neither true nor false; compare it with something", e.source)
	}
	return b, err
}
