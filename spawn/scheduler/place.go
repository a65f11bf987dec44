package scheduler

import (
	"cmp"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"

	"harnessgateway/internal/task"
	"harnessgateway/spawn"
	"harnessgateway/spawn/internal/registry"
)

// Node is what local agents may use between them.
type Node struct {
	CPU         float64           `yaml:"cpu"`    // 0 is every core
	Memory      spawn.Size        `yaml:"memory"` // 0 is 256Mi
	GPU         string            `yaml:"gpu"`
	Labels      map[string]string `yaml:"labels"`
	Permissions []string          `yaml:"permissions"`
}

// vehicleLabel is the label that every vehicle has, with its name. The cloud routes by it.
const vehicleLabel = "vehicle"

func (n Node) withDefaults(name string) Node {
	n.CPU, n.Memory = cmp.Or(n.CPU, float64(runtime.NumCPU())), cmp.Or(n.Memory, 256*spawn.MiB)
	labels := map[string]string{}
	maps.Copy(labels, n.Labels)
	if n.Labels = labels; name != task.Cloud {
		labels[vehicleLabel] = name
	}
	return n
}

// What a task gets when neither its request nor its manifest says.
const (
	defaultCPU        = 0.25
	defaultMemory     = 64 * spawn.MiB
	defaultTimeoutSec = 30
)

// over returns the constraints of a, with those that it leaves unset from b.
func over(a, b spawn.Constraints) spawn.Constraints {
	c := spawn.Constraints{
		CPU: cmp.Or(a.CPU, b.CPU), Memory: cmp.Or(a.Memory, b.Memory), GPU: cmp.Or(a.GPU, b.GPU),
		TimeoutSec: cmp.Or(a.TimeoutSec, b.TimeoutSec), MaxRetries: cmp.Or(a.MaxRetries, b.MaxRetries),
		RetryPolicy: cmp.Or(a.RetryPolicy, b.RetryPolicy), FallbackAgent: cmp.Or(a.FallbackAgent, b.FallbackAgent),
		Sandbox: cmp.Or(a.Sandbox, b.Sandbox), Priority: cmp.Or(a.Priority, b.Priority),
		ExpiresSec: cmp.Or(a.ExpiresSec, b.ExpiresSec), NodeSelector: a.NodeSelector, Permissions: a.Permissions,
	}
	if len(b.NodeSelector) > 0 {
		c.NodeSelector = maps.Clone(b.NodeSelector)
		maps.Copy(c.NodeSelector, a.NodeSelector)
	}
	if c.Permissions == nil {
		c.Permissions = b.Permissions
	}
	return c
}

func noNode(field, format string, args ...any) error {
	return &spawn.Error{Code: spawn.CodeNoNode, Field: field, Rule: "placement", Message: fmt.Sprintf(format, args...)}
}

// cannotRun names the first thing that keeps a task off this node, or returns nil.
func (s *Scheduler) cannotRun(m *registry.Manifest, c spawn.Constraints) error {
	n, name := s.cfg.Node, s.cfg.Name
	switch {
	case m.Run == nil:
		return noNode("agent_type", "the manifest of %s on %s has no run", m.AgentType, name)
	case c.CPU > n.CPU:
		return noNode("constraints.cpu", "the task needs %v, and %s has %v", c.CPU, name, n.CPU)
	case c.Memory > n.Memory:
		return noNode("constraints.memory", "the task needs %v, and %s has %v", c.Memory, name, n.Memory)
	case c.GPU != "" && !strings.EqualFold(c.GPU, n.GPU):
		return noNode("constraints.gpu", "%s has no %q", name, c.GPU)
	case c.Sandbox != "" && c.Sandbox != "none":
		return noNode("constraints.sandbox", "%s cannot enforce %q", name, c.Sandbox)
	}
	for _, label := range slices.Sorted(maps.Keys(c.NodeSelector)) {
		if have, ok := n.Labels[label]; !ok || have != c.NodeSelector[label] {
			return noNode("constraints.node_selector", "%s has no label %s=%s", name, label, c.NodeSelector[label])
		}
	}
	for _, p := range c.Permissions {
		if !slices.Contains(n.Permissions, p) {
			return noNode("constraints.permissions", "%s does not grant %q", name, p)
		}
	}
	return nil
}

// place returns the node that a task goes to, or "" for this one.
func (s *Scheduler) place(m *registry.Manifest, c spawn.Constraints) (string, error) {
	err := s.cannotRun(m, c)
	vehicle, pinned := c.NodeSelector[vehicleLabel]
	switch isCloud := s.cfg.Name == task.Cloud; {
	case err == nil || !s.cfg.Wiring.Linked:
		return "", err
	case isCloud && spawn.ValidNode(vehicle) && vehicle != task.Cloud:
		return vehicle, nil
	case !isCloud && !pinned:
		return task.Cloud, nil
	}
	return "", err
}
