// Package registry loads agent manifests, and checks data against their schemas.
package registry

import (
	"cmp"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"harnessgateway/internal/conf"
	"harnessgateway/internal/suggest"
	"harnessgateway/spawn"
)

// Manifest describes an agent type.
type Manifest struct {
	Pos          conf.Pos
	Version      int               `yaml:"manifest_version"`
	AgentType    string            `yaml:"agent_type"`
	Description  string            `yaml:"description"`
	InputSchema  any               `yaml:"input_schema"` // inline, or the path of a file
	OutputSchema any               `yaml:"output_schema"`
	Constraints  spawn.Constraints `yaml:"constraints"`
	Config       spawn.Object      `yaml:"config"`
	Run          *Run              `yaml:"run"`

	Dir           string
	Input, Output *Schema // nil accepts any object
}

// Run says how an agent runs on this node.
type Run struct {
	Pos     conf.Pos
	Command []string `yaml:"command"`
	Mode    string   `yaml:"mode"`
}

// Registry is a set of manifests. It does not change once loaded.
type Registry struct{ byType map[string]*Manifest }

// Load reads each *.yaml in dir, and the agent.yaml of each subfolder. An empty dir gives no agents.
func Load(dir string, at conf.Pos, problems *conf.Problems) *Registry {
	r := &Registry{byType: map[string]*Manifest{}}
	if dir == "" {
		return r
	}
	for _, file := range manifestFiles(dir, at, problems) {
		m := loadManifest(file, problems)
		if m == nil {
			continue
		}
		if first := r.byType[m.AgentType]; first != nil {
			problems.Errorf(m.Pos.Key("agent_type"), "agent_type %q is already defined at %s", m.AgentType, first.Pos.Key("agent_type"))
			continue
		}
		r.byType[m.AgentType] = m
	}
	return r
}

func manifestFiles(dir string, at conf.Pos, problems *conf.Problems) (files []string) {
	stem := func(name string) (string, bool) {
		ext := filepath.Ext(name)
		return strings.ToLower(strings.TrimSuffix(name, ext)), strings.EqualFold(ext, ".yaml") || strings.EqualFold(ext, ".yml")
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		problems.Errorf(at, "agents: %v", err)
	}
	for _, e := range entries {
		path := filepath.Join(dir, e.Name())
		if strings.HasPrefix(e.Name(), ".") {
			continue
		}
		if _, isYAML := stem(e.Name()); isYAML {
			files = append(files, path)
			continue
		}
		inner, err := os.ReadDir(path)
		if err != nil && e.IsDir() {
			problems.Errorf(at, "agents: %v", err)
		}
		for _, e := range inner {
			if name, isYAML := stem(e.Name()); isYAML && name == "agent" {
				files = append(files, filepath.Join(path, e.Name()))
			}
		}
	}
	return files
}

func loadManifest(file string, problems *conf.Problems) *Manifest {
	m := &Manifest{Version: 1}
	if !conf.Load(file, m, problems) {
		return nil
	}
	m.Dir, _ = filepath.Abs(filepath.Dir(file)) // conf.Load has just done the same
	conf.CheckVersion(m.Pos, "manifest_version", m.Version, problems)
	m.Constraints.RetryPolicy = strings.ToLower(m.Constraints.RetryPolicy)
	if err := m.Constraints.Validate(); err != nil {
		problems.Errorf(m.Pos.Key("constraints"), "%v", err)
	}
	m.Input = compileSchema(&m.InputSchema, m, "input_schema", problems)
	m.Output = compileSchema(&m.OutputSchema, m, "output_schema", problems)
	if m.Run != nil {
		m.checkRun(problems)
	}
	if !spawn.ValidAgentType(m.AgentType) {
		problems.Errorf(m.Pos.Key("agent_type"), "agent_type is required: up to 128 letters, digits, underscores, hyphens and dots, such as brake_triage_v1")
		return nil
	}
	return m
}

func (m *Manifest) checkRun(problems *conf.Problems) {
	run := m.Run
	if mode := strings.ToLower(cmp.Or(run.Mode, "once")); mode != "once" {
		problems.Errorf(run.Pos.Key("mode"), "mode %q is not available; use once", run.Mode)
	}
	if len(run.Command) == 0 || run.Command[0] == "" {
		problems.Errorf(run.Pos, "run needs a command, such as [./agent, --flag]")
		return
	}
	program := run.Command[0]
	if strings.Contains(program, "/") && !filepath.IsAbs(program) {
		program = filepath.Join(m.Dir, program)
	}
	if _, err := exec.LookPath(program); err != nil {
		hint := ""
		if strings.Contains(run.Command[0], " ") {
			hint = "; no shell splits the command, so write it as a list: [program, argument]"
		}
		problems.Errorf(run.Pos.Key("command"), "the command cannot be run: %v%s", err, hint)
	}
	run.Command[0] = program
}

// Lookup returns a type's manifest, or an error that suggests the nearest type.
func (r *Registry) Lookup(agentType string) (*Manifest, error) {
	if m := r.byType[agentType]; m != nil {
		return m, nil
	}
	if !spawn.ValidAgentType(agentType) {
		return nil, &spawn.Error{Code: spawn.CodeUnknownAgent, Field: "agent_type", Rule: "pattern", Message: "must be up to 128 letters, digits, underscores, hyphens and dots"}
	}
	return nil, &spawn.Error{
		Code: spawn.CodeUnknownAgent, Field: "agent_type", Rule: "known",
		Message: `no manifest defines "` + agentType + `"` + suggest.Hint(agentType, slices.Collect(maps.Keys(r.byType))),
	}
}

// All returns the manifests in order of their types.
func (r *Registry) All() []*Manifest {
	return slices.SortedFunc(maps.Values(r.byType), func(a, b *Manifest) int { return cmp.Compare(a.AgentType, b.AgentType) })
}
