package trigger

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/expr-lang/expr/ast"

	"harnessgateway/internal/signals"
	"harnessgateway/spawn"
)

// Expr is a compiled expression.
//
// expr parses it, and the tree is then turned into closures over float64. expr's own machine would
// box every number, which allocates for each frame, and has no notion of an unknown value.
type Expr struct {
	term
	reads []signals.ID
	needs []signals.ID // read with no stale or ?? to say what their absence means
}

// env is what an evaluation sees.
type env struct {
	*signals.Table
	fault string // why an operation on known values had no result

	session *sessionState // while its input is evaluated, at now
	now     time.Duration
}

// term is a typed part of an expression. Unknown is NaN for a scalar, and nil for the rest.
type term struct {
	kind   signals.Kind
	scalar func(*env) float64
	data   func(*env) any
	labels map[float64]string
}

var unknown = math.NaN()

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func numeric(f func(*env) float64) term { return term{kind: signals.Number, scalar: f} }
func boolean(f func(*env) float64) term { return term{kind: signals.Bool, scalar: f} }

func constant(kind signals.Kind, v float64) term {
	return term{kind: kind, scalar: func(*env) float64 { return v }}
}

// value returns the term's value as task input data, which shares nothing with the table.
func (t term) value(e *env) any {
	if !t.kind.Scalar() {
		return clone(t.data(e))
	}
	switch v := t.scalar(e); {
	case math.IsNaN(v):
		return nil
	case t.kind == signals.Bool:
		return v != 0
	default:
		return v
	}
}

func clone(v any) any {
	switch v := v.(type) {
	case []any:
		list := make([]any, len(v))
		for i, item := range v {
			list[i] = clone(item)
		}
		return list
	case spawn.Object:
		object := make(spawn.Object, len(v))
		for key, item := range v {
			object[key] = clone(item)
		}
		return object
	}
	return v
}

// Compile checks an expression's names and types, and adds the signals it reads to the catalog.
func (p *Program) Compile(source string) (*Expr, error) { return p.Summary(nil, source) }

// Summary compiles an input of a session, which may use the functions over it, or of none.
func (p *Program) Summary(of *Session, source string) (*Expr, error) {
	node, err := parse(source)
	if err != nil {
		return nil, err
	}
	return p.compile(node, of)
}

// Condition compiles an expression that must be true or false.
func (p *Program) Condition(source string) (*Expr, error) {
	x, err := p.Compile(source)
	if err == nil && x.kind != signals.Bool {
		return nil, fmt.Errorf("%q is %s, not a condition; compare it with something, as in x != 0", source, x.kind)
	}
	return x, err
}

func (p *Program) compile(node ast.Node, session *Session) (*Expr, error) {
	c := compiler{Program: p, session: session}
	t := c.term(node)
	if c.err != nil {
		return nil, c.err
	}
	x := &Expr{term: t, reads: slices.Compact(slices.Sorted(slices.Values(c.reads)))}
	x.needs = slices.DeleteFunc(slices.Clone(x.reads), func(id signals.ID) bool {
		return slices.Contains(c.guarded, id) || slices.Contains(c.guarded, p.Catalog.Source(id))
	})
	if t.kind == signals.Bool {
		// One unknown signal makes the whole condition unknown, whichever side of || it is on.
		x.scalar = func(e *env) float64 {
			for _, id := range x.needs {
				if !e.Known(id) {
					return unknown
				}
			}
			return t.scalar(e)
		}
	}
	return x, nil
}

// compiler keeps the first error. After one, terms are placeholders that are never evaluated.
type compiler struct {
	*Program
	session        *Session
	reads, guarded []signals.ID
	inItem         bool
	err            error
}

func (c *compiler) fail(err error) term {
	if c.err == nil {
		c.err = err
	}
	return term{}
}

func (c *compiler) failf(format string, args ...any) term {
	if c.err != nil {
		return term{}
	}
	return c.fail(fmt.Errorf(format, args...))
}

func (c *compiler) term(node ast.Node) term {
	if c.err != nil {
		return term{}
	}
	if _, ok := signalName(node); ok {
		return c.read(c.signal(node))
	}
	switch n := node.(type) {
	case *ast.IntegerNode:
		return constant(signals.Number, float64(n.Value))
	case *ast.FloatNode:
		return constant(signals.Number, n.Value)
	case *ast.BoolNode:
		return constant(signals.Bool, truth(n.Value))
	case *ast.NilNode:
		return term{kind: signals.Data, data: func(*env) any { return nil }}
	case *ast.StringNode:
		var text any = n.Value
		return term{kind: signals.Text, data: func(*env) any { return text }}
	case *ast.UnaryNode:
		return c.unary(n)
	case *ast.BinaryNode:
		return c.binary(n)
	case *ast.ConditionalNode:
		return c.choose(n)
	case *ast.BuiltinNode:
		return c.call(n.Name, n.Arguments)
	case *ast.CallNode:
		return c.call(n.Callee.String(), n.Arguments)
	case *ast.ArrayNode:
		return c.list(n)
	case *ast.MapNode:
		return c.object(n)
	}
	return c.failf("%s: this kind of expression is not available in triggers", node)
}

func (c *compiler) typed(node ast.Node, kind signals.Kind) term {
	t := c.term(node)
	if t.kind != kind {
		return c.failf("%s is %s, where %s is needed", node, t.kind, kind)
	}
	return t
}

// signal returns the signal that a node names, or else a new one that it computes.
func (c *compiler) signal(node ast.Node) signals.ID {
	id, err := c.signalOf(node.String(), node)
	if err != nil {
		c.fail(err)
	}
	return id
}

func (c *compiler) read(id signals.ID) term {
	if c.err != nil {
		return term{}
	}
	c.reads = append(c.reads, id)
	def := c.Catalog.Defs[id]
	if !def.Kind.Scalar() {
		return term{kind: def.Kind, data: func(e *env) any { return e.Data(id) }}
	}
	return term{kind: def.Kind, labels: def.Labels, scalar: func(e *env) float64 { return e.Value(id) }}
}

// alike checks that two alternatives have one kind. Either may be nil.
func (c *compiler) alike(aNode ast.Node, a term, bNode ast.Node, b term) (term, term) {
	if _, ok := aNode.(*ast.NilNode); ok {
		a.kind, a.scalar = b.kind, constant(b.kind, unknown).scalar
	}
	if _, ok := bNode.(*ast.NilNode); ok {
		b.kind, b.scalar = a.kind, constant(a.kind, unknown).scalar
	}
	if a.kind != b.kind {
		c.failf("%s is %s but %s is %s", aNode, a.kind, bNode, b.kind)
	}
	return a, b
}

func (c *compiler) choose(n *ast.ConditionalNode) term {
	if n.Cond == n.Exp1 {
		return c.failf("write a ?? b for a default, or a ? b : c")
	}
	cond := c.typed(n.Cond, signals.Bool).scalar
	a, b := c.alike(n.Exp1, c.term(n.Exp1), n.Exp2, c.term(n.Exp2))
	if a.kind.Scalar() {
		return term{kind: a.kind, scalar: either(cond, a.scalar, b.scalar, unknown)}
	}
	return term{kind: a.kind, data: either(cond, a.data, b.data, nil)}
}

func either[T any](cond func(*env) float64, a, b func(*env) T, neither T) func(*env) T {
	return func(e *env) T {
		switch cond(e) {
		case 1:
			return a(e)
		case 0:
			return b(e)
		}
		return neither
	}
}

func (c *compiler) list(n *ast.ArrayNode) term {
	items := make([]term, len(n.Nodes))
	for i, item := range n.Nodes {
		items[i] = c.term(item)
	}
	return term{kind: signals.Data, data: func(e *env) any {
		list := make([]any, len(items))
		for i, item := range items {
			list[i] = item.value(e)
		}
		return list
	}}
}

func (c *compiler) object(n *ast.MapNode) term {
	fields := map[string]term{}
	for _, node := range n.Pairs {
		pair := node.(*ast.PairNode)
		key, ok := pair.Key.(*ast.StringNode)
		if !ok {
			return c.failf("the key %s must be plain text", pair.Key)
		}
		fields[key.Value] = c.term(pair.Value)
	}
	return term{kind: signals.Data, data: func(e *env) any {
		object := make(spawn.Object, len(fields))
		for key, field := range fields {
			object[key] = field.value(e)
		}
		return object
	}}
}
