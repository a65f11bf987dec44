package isolation

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/vm"

	"harnessgateway/internal/conf"
	"harnessgateway/internal/suggest"
)

// Config is the isolation section of a node's configuration. A zero field takes its default.
type Config struct {
	Pos conf.Pos
	// Mode is full (the default), partial, off, or an expression that gives one for each message.
	Mode       string        `yaml:"mode"`
	IDLifetime time.Duration `yaml:"id_lifetime"` // of a random message id; 1h
	Wait       time.Duration `yaml:"wait"`        // for an answer, unless the sender says; 30s
	Retries    *int          `yaml:"retries"`     // of a delivery; 5
	RetryDelay time.Duration `yaml:"retry_delay"` // before the first of them, and doubled for each; 1s
	MaxDepth   int           `yaml:"max_depth"`   // hand-offs in a chain; 8
	MaxFanOut  int           `yaml:"max_fan_out"` // messages from one attempt at a task; 32
	MaxRounds  int           `yaml:"max_rounds"`  // turns of one type in a chain; 3
}

func (c Config) checked(problems *conf.Problems) Config {
	c.IDLifetime, c.Wait, c.RetryDelay = cmp.Or(c.IDLifetime, time.Hour), cmp.Or(c.Wait, 30*time.Second), cmp.Or(c.RetryDelay, time.Second)
	c.Retries, c.MaxDepth, c.MaxFanOut, c.MaxRounds = cmp.Or(c.Retries, new(5)), cmp.Or(c.MaxDepth, 8), cmp.Or(c.MaxFanOut, 32), cmp.Or(c.MaxRounds, 3)
	count := func(key string, n, least, most int) {
		if n < least || n > most {
			problems.Errorf(c.Pos.Key(key), "isolation.%s must be between %d and %d", key, least, most)
		}
	}
	count("retries", *c.Retries, 0, 16)
	count("max_depth", c.MaxDepth, 1, 64)
	count("max_fan_out", c.MaxFanOut, 1, 512)
	count("max_rounds", c.MaxRounds, 1, 64)
	duration := func(key string, d time.Duration) {
		if d < 0 || d > 24*time.Hour {
			problems.Errorf(c.Pos.Key(key), "isolation.%s must be above 0, and at most 24h", key)
		}
	}
	duration("id_lifetime", c.IDLifetime)
	duration("wait", c.Wait)
	duration("retry_delay", c.RetryDelay)
	return c
}

// The modes of masking.
const (
	full    = "full"
	partial = "partial"
	off     = "off"
)

var modes = []string{full, partial, off}

// facts are what a mode's expression can read.
type facts struct {
	Sender     party          `expr:"sender"`
	Receiver   party          `expr:"receiver"`
	Capability string         `expr:"capability"`
	Task       string         `expr:"task"`
	Data       map[string]any `expr:"data"`
	Labels     []string       `expr:"labels"`
	Depth      int            `expr:"depth"`
}

type party struct {
	AgentType string   `expr:"agent_type"`
	Role      string   `expr:"role"`
	Rank      int      `expr:"rank"`
	Traits    []string `expr:"traits"`
}

func (a *Agent) party() party { return party{a.Type, a.Role, a.Rank, a.Traits} }

// masking is a fixed mode, or the program that chooses one.
type masking struct {
	mode    string
	program *vm.Program
}

func compileMode(text string) (masking, error) {
	word := cmp.Or(strings.ToLower(strings.TrimSpace(text)), full)
	if slices.Contains(modes, word) {
		return masking{mode: word}, nil
	}
	const want = "must be full, partial, off, or an expression that gives one of them in quotes"
	if !strings.ContainsAny(text, `"'.`) {
		return masking{}, errors.New(want + suggest.Hint(word, modes))
	}
	program, err := expr.Compile(text, expr.Env(facts{}))
	if e, ok := errors.AsType[*file.Error](err); ok {
		return masking{}, fmt.Errorf("%s: %s, at column %d", want, e.Message, e.Column+1)
	} else if err != nil {
		return masking{}, err
	}
	if stray := strayResult(program.Node()); stray != "" {
		return masking{}, fmt.Errorf("%s, not %s", want, stray)
	}
	return masking{program: program}, nil
}

// strayResult returns a branch of an expression that can be seen to give no mode.
func strayResult(node ast.Node) string {
	switch n := node.(type) {
	case *ast.ConditionalNode:
		return cmp.Or(strayResult(n.Exp1), strayResult(n.Exp2))
	case *ast.StringNode:
		if slices.Contains(modes, n.Value) {
			return ""
		}
	default:
		if kind := node.Type().Kind(); kind == reflect.String || kind == reflect.Interface {
			return ""
		}
	}
	return node.String()
}

// choose falls back to full masking, with the cause, when the expression gives no mode.
func (m masking) choose(f facts) (string, error) {
	if m.program == nil {
		return m.mode, nil
	}
	result, err := expr.Run(m.program, f)
	if mode, _ := result.(string); slices.Contains(modes, mode) {
		return mode, nil
	}
	if e, ok := errors.AsType[*file.Error](err); ok {
		return full, fmt.Errorf("it failed at column %d", e.Column+1) // its message may quote data
	}
	return full, errors.New("it gave something other than full, partial or off")
}
