package workflow

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"harnessgateway/spawn"
	"harnessgateway/spawn/internal/registry"
)

// root returns the run's input or a step's output, and nil for a step that has none.
func (r *run) root(name string) (o spawn.Object, err error) {
	if o, ok := r.decoded[name].(spawn.Object); ok {
		return o, nil
	}
	if name == inputRoot {
		err = insist(r.ctx, func() (err error) {
			o, err = r.host.Input(r.ctx)
			return err
		})
	} else if p := r.named(name); p.hasOutput() {
		if o, err = p.Output.Decode(); err != nil {
			err = &spawn.Error{Code: spawn.CodeDamaged, Message: fmt.Sprintf("the output of step %s cannot be read: %v", name, err)}
		}
	}
	if o != nil {
		r.decoded[name] = o
	}
	return o, err
}

func (r *run) named(name string) *progress {
	return r.Steps[slices.IndexFunc(r.Steps, func(p *progress) bool { return p.Name == name })]
}

// scope returns as much of the run's data as the paths read, as a step sees it.
func (r *run) scope(p *progress, paths []path) (spawn.Object, error) {
	data := spawn.Object{tokenRoot: r.token(), runRoot: r.id, stateRoot: p.From}
	for _, path := range paths {
		if name := path.root(); data[name] == nil {
			o, err := r.root(name)
			if err != nil {
				return nil, err
			}
			if o != nil {
				data[name] = o
			}
		}
	}
	return data, nil
}

// input returns what an action has to give, before it is trimmed for an agent. Without a mapping,
// a step has the run's input under the outputs of its depends_on, and a rollback has its step's
// input under the step's output.
func (r *run) input(i int, a *action) (input spawn.Object, err error) {
	s, p := r.step(i), r.Steps[i]
	over := s.DependsOn
	switch {
	case len(r.plan.steps) == 0:
		input, _, err = r.chained()
		return input, err
	case a.inputs != nil:
		data, err := r.scope(p, a.inputs.paths())
		if err != nil {
			return nil, err
		}
		return a.inputs.object(data)
	case a == s.rollback:
		input, err = r.input(i, &s.action)
		over = []string{s.Name}
	default:
		input, err = r.root(inputRoot)
	}
	if err != nil {
		return nil, err
	}
	merged := spawn.Object{}
	maps.Copy(merged, input)
	for _, name := range over {
		output, err := r.root(name)
		if err != nil {
			return nil, err
		}
		maps.Copy(merged, output)
	}
	return merged, nil
}

// admit returns the part of an input that an agent declares, or why it does not fit.
func (r *run) admit(m *registry.Manifest, input spawn.Object) (spawn.Object, error) {
	input = r.withState(m, input)
	if !m.InProcess() { // a workflow's own steps do the trimming
		input = m.Input.Trim(input)
	}
	err := m.Input.Check("", input)
	if e, ok := errors.AsType[*spawn.Error](err); ok {
		return nil, fmt.Errorf("field %s does not fit %s: %s", e.Field, m.AgentType, e.Message)
	}
	return input, err
}

// child builds the task that a step is waiting for.
func (r *run) child(i int) (Child, error) {
	s, p := r.step(i), r.Steps[i]
	a := &s.action
	if p.Rollback != nil {
		a = s.rollback
	}
	m, err := r.host.Agents().Lookup(p.latest().Agent)
	if err != nil {
		return Child{}, err
	}
	input, err := r.input(i, a)
	if err == nil {
		input, err = r.admit(m, input)
	}
	request := spawn.Request{AgentType: m.AgentType, InputData: input, Constraints: a.Constraints}
	return Child{Key: p.key(), Request: request, Config: a.config, Token: r.token()}, err
}

// starved names a step without output from which an agent's required field was to come, if any.
func (r *run) starved(s *step, m *registry.Manifest, input spawn.Object) string {
	for _, field := range m.Input.Shape().Required {
		if _, ok := input[field]; ok {
			continue
		}
		producers := s.DependsOn
		if s.action.inputs != nil {
			producers = nil
			for _, p := range s.action.inputs.fields[field].paths() {
				producers = append(producers, p.root())
			}
		}
		for _, name := range producers {
			if r.plan.byName[name] != nil && !r.named(name).hasOutput() {
				return fmt.Sprintf("it needs %s from step %s, which gave nothing", field, name)
			}
		}
	}
	return ""
}
