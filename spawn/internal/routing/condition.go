package routing

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/vm"

	"harnessgateway/internal/suggest"
)

// Facts are what a condition can read.
type Facts struct {
	AgentType      string      `expr:"agent_type"`
	Key            string      `expr:"key"`
	IdempotencyKey string      `expr:"idempotency_key"`
	Caller         string      `expr:"caller"`
	Vehicle        string      `expr:"vehicle"`
	Trigger        string      `expr:"trigger"`
	Constraints    Constraints `expr:"constraints"`
	Load           Usage       `expr:"load"`
	Link           Link        `expr:"link"`

	Healthy func(agentType string) bool `expr:"healthy"`
	// Signal reads one of the vehicle's signals.
	Signal func(name string) (value any, known bool) `expr:"-"`
}

// Constraints are the task's, with the defaults filled in.
type Constraints struct {
	CPU          float64           `expr:"cpu"`
	Memory       float64           `expr:"memory"` // bytes
	GPU          string            `expr:"gpu"`
	NodeSelector map[string]string `expr:"node_selector"`
	TimeoutSec   float64           `expr:"timeout_sec"`
	Permissions  []string          `expr:"permissions"`
	Sandbox      string            `expr:"sandbox"`
	Priority     int               `expr:"priority"`
	ExpiresSec   float64           `expr:"expires_sec"`
}

// Usage is how busy the node is.
type Usage struct {
	Queued  int     `expr:"queued"`
	Running int     `expr:"running"`
	CPU     float64 `expr:"cpu"` // the share that running tasks hold, 0 to 1
	Memory  float64 `expr:"memory"`
	Outbox  int     `expr:"outbox"` // tasks that wait for the link
}

// Link is the state of the link to the cloud.
type Link struct {
	Up bool `expr:"up"`
}

// scope adds the functions that signals are compiled to.
type scope struct {
	Facts
	Read  func(name string) (any, error) `expr:"signal"`
	Stale func(name string) bool         `expr:"stale"`
}

var factNames = []string{"agent_type", "key", "idempotency_key", "caller", "vehicle", "trigger", "constraints", "load", "link", "healthy", "stale"}

type condition struct{ program *vm.Program }

const maxCondition = 4 << 10

func compile(text string, signals []string) (*condition, error) {
	if len(text) > maxCondition {
		return nil, errors.New("the condition is longer than 4 KiB")
	}
	p := &patcher{signals: signals}
	program, err := expr.Compile(text, expr.Env(scope{}), expr.AsBool(), expr.Patch(p))
	if e, ok := errors.AsType[*file.Error](err); ok {
		hint := ""
		if name, unknown := strings.CutPrefix(e.Message, "unknown name "); unknown {
			name = p.longest(name)
			e.Message, hint = "unknown name "+name, suggest.Hint(name, slices.Concat(factNames, signals))
			if hint == "" && strings.Contains(name, ".") {
				hint = "; a route can read a CAN signal once the signals section names it"
			}
		}
		return nil, fmt.Errorf("%s, at column %d%s", e.Message, e.Column+1, hint)
	}
	if err == nil {
		err = p.err
	}
	return &condition{program}, err
}

// holds is false, with the cause, for a condition that reads an unknown signal.
func (c *condition) holds(f *Facts) (bool, error) {
	if c == nil {
		return true, nil
	}
	result, err := expr.Run(c.program, scope{
		Facts: *f,
		Read: func(name string) (any, error) {
			if value, known := f.Signal(name); known {
				return value, nil
			}
			return nil, fmt.Errorf("%s is unknown", name)
		},
		Stale: func(name string) bool { _, known := f.Signal(name); return !known },
	})
	if e, ok := errors.AsType[*file.Error](err); ok {
		err = errors.New(e.Message)
	}
	return result == true, err
}

// patcher turns the dotted name of a signal into a call. It sees the inner nodes first.
type patcher struct {
	signals []string
	paths   []string
	err     error
}

func (p *patcher) Visit(node *ast.Node) {
	if call, ok := (*node).(*ast.CallNode); ok {
		p.call(call)
		return
	}
	name, ok := path(*node)
	if !ok {
		return
	}
	p.paths = append(p.paths, name)
	if slices.Contains(p.signals, name) && !slices.Contains(factNames, name) {
		ast.Patch(node, &ast.CallNode{Callee: &ast.IdentifierNode{Value: "signal"}, Arguments: []ast.Node{&ast.StringNode{Value: name}}})
	}
}

// call gives stale its signal's name in place of the value, and checks the names given as text.
func (p *patcher) call(call *ast.CallNode) {
	callee, _ := path(call.Callee)
	if callee != "stale" && callee != "signal" || len(call.Arguments) != 1 {
		return
	}
	name, ok := path(call.Arguments[0])
	if text, isText := call.Arguments[0].(*ast.StringNode); isText {
		name, ok = text.Value, true
	}
	if !ok || !slices.Contains(p.signals, name) {
		p.err = fmt.Errorf("%s takes the name of a signal%s", callee, suggest.Hint(name, p.signals))
	}
	call.Arguments[0] = &ast.StringNode{Value: name}
}

// longest returns the whole dotted name that starts with root.
func (p *patcher) longest(root string) string {
	for _, name := range p.paths {
		if strings.HasPrefix(name, root+".") {
			root = name
		}
	}
	return root
}

// path returns the dotted name that a node stands for, also once it has become a call.
func path(node ast.Node) (string, bool) {
	switch n := node.(type) {
	case *ast.IdentifierNode:
		return n.Value, true
	case *ast.MemberNode:
		parent, ok := path(n.Node)
		if name, isName := n.Property.(*ast.StringNode); ok && isName {
			return parent + "." + name.Value, true
		}
	case *ast.CallNode:
		if callee, _ := path(n.Callee); callee == "signal" && len(n.Arguments) == 1 {
			if name, ok := n.Arguments[0].(*ast.StringNode); ok {
				return name.Value, true
			}
		}
	}
	return "", false
}
