package scheduler

import (
	"fmt"
	"slices"

	"harnessgateway/internal/conf"
	"harnessgateway/spawn/internal/registry"
)

// checkTriggers leaves out a catalog that Switch has brought, whose triggers are others.
func (s *Scheduler) checkTriggers(c *catalog, problems *conf.Problems) {
	if c.from.agents != s.cfg.Agents {
		return
	}
	for _, use := range s.cfg.Wiring.Uses {
		s.checkUse(c, use, problems)
	}
}

// stillStarts refuses to give a type another manifest, or with nil none, if the triggers, routes
// or workflows would then be faulty at the next start.
func (s *Scheduler) stillStarts(from sources, agentType string, m *registry.Manifest) error {
	start := func(edit func(*registry.Registry)) (problems conf.Problems) {
		from.edit = edit
		s.checkTriggers(s.load(from, nil, &problems), &problems)
		return problems
	}
	before := map[string]bool{}
	for _, p := range start(nil) {
		before[p.String()] = true
	}
	added := slices.DeleteFunc(start(func(r *registry.Registry) { r.Replace(agentType, m) }), func(p conf.Problem) bool { return before[p.String()] })
	if err := added.Err(); err != nil {
		return badManifest("in_use", fmt.Errorf("this would break what uses %s: %w", agentType, err))
	}
	return nil
}
