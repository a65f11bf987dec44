package scheduler

import (
	"cmp"
	"context"
	"slices"
	"time"

	"harnessgateway/internal/conf"
	"harnessgateway/internal/task"
	"harnessgateway/spawn"
	"harnessgateway/spawn/internal/registry"
	"harnessgateway/spawn/internal/routing"
	"harnessgateway/spawn/internal/workflow"
)

// catalog is all that reloads: the types, and the routes. It does not change once in force.
type catalog struct {
	*registry.Registry
	from      sources
	routes    *routing.Table
	ownRoutes *routing.Table // the file's, which shared ones replace
	workflows *workflow.Set
	drivers   map[string]driver // of the in-process types
	orphans   driver            // for a task with a checkpoint whose type is gone
	agents    map[string]*agent // of the other types that have a run; filled by install
	draining  []string          // types that stay among agents, without a manifest, while they have tasks
	faults    []string          // what the last load refused
	stamp     string
	// trouble adds the workers' part to this node's reason why a type is out of rotation.
	trouble func(m *registry.Manifest, own string, runsHere bool) string
}

// sources say where a catalog comes from.
type sources struct {
	agents, workflows, routes string
	signals                   []string // that routes may read
	// edit, in a trial, changes what the agents' files give.
	edit func(*registry.Registry)
}

// load reads the files. What is faulty in them is taken from old, if there is one.
func (s *Scheduler) load(from sources, old *catalog, problems *conf.Problems) *catalog {
	old = cmp.Or(old, new(catalog))
	c := &catalog{from: from, routes: old.ownRoutes, draining: old.draining, drivers: map[string]driver{}, agents: map[string]*agent{}}
	c.trouble = s.trouble
	// Stamped first, so that a change during the reading is not missed.
	before := from.stamp(old)
	c.Registry = s.loadAgents(from.agents, old, problems)
	if from.edit != nil {
		from.edit(c.Registry)
	}
	for name, builtin := range s.cfg.Wiring.Builtins {
		if c.Add(&registry.Manifest{AgentType: name}, problems) {
			c.drivers[name] = builtinDriver(builtin)
		}
	}
	s.loadWorkflows(c, old, problems)
	if from.routes != "" {
		var own conf.Problems
		table := routing.Load(from.routes, routing.Names{Signals: from.signals, Type: func(agentType string) error {
			_, err := s.public(c, agentType)
			return err
		}}, &own)
		if *problems = append(*problems, own...); own.Err() == nil {
			c.routes = table
		}
	}
	s.shareRoutes(c, old, problems)
	for _, m := range c.All() {
		s.checkReferences(c, m, problems)
	}
	if c.stamp = from.stamp(c); from.stamp(old) != before {
		c.stamp = ""
	}
	return c
}

func (s *Scheduler) source(dir string) registry.Source {
	at := s.cfg.Wiring.At
	return registry.Source{Dir: dir, At: at.Key("agents"), Optional: at.File != "" && !at.Has("agents"), Keys: s.trusted, Check: s.checkManifest, NoImages: s.cfg.Name != task.Cloud && s.cfg.runner == nil}
}

// stamp covers the sources, and the other files that c has read.
func (from sources) stamp(c *catalog) string {
	paths := []string{from.agents, from.routes, from.workflows}
	if c.Registry != nil {
		paths = slices.Concat(paths, c.Files(), c.workflows.Files())
	}
	return registry.Stamp(paths...)
}

// public looks up a type that callers may spawn.
func (s *Scheduler) public(c *catalog, agentType string) (*registry.Manifest, error) {
	if s.cfg.Wiring.Builtins[agentType] != nil {
		return nil, &spawn.Error{Code: spawn.CodePermissionDenied, Field: "agent_type", Rule: "reserved", Message: "is the daemon's own"}
	}
	return c.Lookup(agentType)
}

// install puts a catalog in force. An agent whose files are unchanged keeps its process and its
// health; a replaced one finishes the tasks that it has.
func (s *Scheduler) install(c, old *catalog) (changed []string) {
	for _, m := range c.All() {
		switch a := old.agents[m.AgentType]; {
		case m.Run == nil || m.Run.Mode == registry.InProcess:
		case a != nil && a.Same(m):
			c.agents[m.AgentType] = a
		default:
			c.agents[m.AgentType] = s.newAgent(m)
			changed = append(changed, m.AgentType)
		}
	}
	c.draining = slices.DeleteFunc(slices.Clone(c.draining), func(name string) bool { return c.agents[name] != nil || s.drained(name) })
	for _, name := range c.draining {
		c.agents[name] = old.agents[name]
	}
	s.catalog.Store(c)
	s.configureLanes()
	for name, a := range old.agents {
		if c.agents[name] != a {
			s.work.Go(a.retire)
		}
	}
	for _, name := range changed {
		s.work.Go(c.agents[name].watch)
	}
	return changed
}

func (s *Scheduler) drained(agentType string) bool { return !s.queue.has(agentType) }

// configureLanes tells the queue how each type runs, and whether it is in rotation.
func (s *Scheduler) configureLanes() {
	s.lanes.Lock()
	defer s.lanes.Unlock()
	c := s.catalog.Load()
	kinds := map[string]laneKind{}
	for name := range c.drivers {
		kinds[name] = laneKind{free: true, limit: s.cfg.Limits.MaxQueued}
	}
	for name, a := range c.agents {
		kinds[name] = laneKind{
			limit: a.Run.Concurrency, need: s.queue.needOf(a.Constraints), out: a.trouble() != "",
			shared: a.Run.Mode == registry.Resident, free: a.Run.Mode == registry.Endpoint,
		}
	}
	s.queue.configure(kinds)
}

// outOfRotation says why a type takes no tasks now, or is empty.
func (c *catalog) outOfRotation(agentType string) string {
	own, a := "", c.agents[agentType]
	if a != nil {
		own = a.trouble()
	}
	if m := c.Find(agentType); m != nil {
		return c.trouble(m, own, a != nil && a.own != nil)
	}
	return own
}

func (c *catalog) healthy(agentType string) bool {
	m, err := c.Lookup(agentType)
	return err == nil && m.Untrusted == nil && c.outOfRotation(agentType) == ""
}

// Reload reads the manifests and routes again, as the scheduler also does by itself within
// seconds of a change. It returns the faults that it found; what they touch stays as it was.
func (s *Scheduler) Reload() (faults []string) {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	return s.reload()
}

func (s *Scheduler) reload() []string {
	old := s.catalog.Load()
	if s.ctx.Err() != nil {
		return old.faults
	}
	var problems conf.Problems
	c := s.load(old.from, old, &problems)
	s.checkTriggers(c, &problems)
	c.faults = faultsOf(problems)
	for _, fault := range c.faults {
		if !slices.Contains(old.faults, fault) {
			s.log.Error("a changed file is refused", "error", fault)
		}
	}
	s.log.Info("reloaded the agents and routes", "started", s.install(c, old), "faults", len(c.faults))
	return c.faults
}

func faultsOf(problems conf.Problems) (faults []string) {
	problems.Strict()
	for _, p := range problems {
		if !p.Warning {
			faults = append(faults, p.String())
		}
	}
	return faults
}

// Polling works on every file system, and through replaced folders and symbolic links.
const (
	pollFiles   = 2 * time.Second
	settleFiles = 100 * time.Millisecond
)

func (s *Scheduler) watchFiles() {
	for s.sleep(pollFiles) {
		c := s.catalog.Load()
		stamp := c.from.stamp(c)
		if stamp != c.stamp && s.sleep(settleFiles) && stamp == c.from.stamp(c) || slices.ContainsFunc(c.draining, s.drained) {
			s.Reload()
		}
	}
}

func builtinDriver(builtin task.Builtin) driver {
	return func(ctx context.Context, d *drive) (spawn.Object, error) {
		input, err := d.input(ctx)
		if err != nil {
			return nil, err
		}
		return builtin(ctx, d.task.From, input)
	}
}

// Agents lists the types that this node knows.
func (s *Scheduler) Agents() []spawn.Agent {
	agents := []spawn.Agent{}
	c := s.catalog.Load()
	for _, m := range c.All() {
		if s.cfg.Wiring.Builtins[m.AgentType] == nil {
			agents = append(agents, s.describe(c, m))
		}
	}
	return agents
}

func (s *Scheduler) describe(c *catalog, m *registry.Manifest) spawn.Agent {
	err := s.cannotRun(m, m.Constraints)
	a := spawn.Agent{
		AgentType: m.AgentType, Description: m.Description, InputSchema: m.InputSchema, OutputSchema: m.OutputSchema,
		Constraints: m.Constraints, Extensions: m.Extensions, Priority: m.Priority, Capabilities: m.Capabilities, SLA: m.SLA,
		ExternalDependencies: m.ExternalDependencies, BreakingChanges: m.BreakingChanges,
		Local: err == nil, Healthy: c.healthy(m.AgentType), Problem: c.outOfRotation(m.AgentType),
	}
	if m.Run != nil {
		if a.Mode = m.Run.Mode; err != nil && s.cannotPlace(m, m.Constraints) != nil {
			a.Problem = err.Error()
		}
	}
	return a
}
