package scheduler

import (
	"harnessgateway/internal/conf"
	"harnessgateway/spawn/internal/registry"
	"harnessgateway/spawn/internal/routing"
	"harnessgateway/spawn/internal/workflow"
)

// loadFirst reads the catalog of a start. A node that must start does so without its faulty files,
// as a reload has no effect on the others.
func (s *Scheduler) loadFirst(from sources, problems *conf.Problems) *catalog {
	var own conf.Problems
	c := s.load(from, nil, &own)
	if s.checkTriggers(c, &own); s.cfg.Wiring.MustStart && own.Err() != nil {
		own.Degrade()
		nothing := &catalog{Registry: registry.Load(registry.Source{}, nil, nil), workflows: new(workflow.Set)}
		c = s.load(from, nothing, new(conf.Problems))
		c.routes = soundRoutes(from)
		c.ownRoutes = c.routes
	}
	*problems = append(*problems, own...)
	return c
}

// soundRoutes lets a rule name a type that was left out, whose tasks are then refused. Rules that
// cannot be read refuse every task, since they may be what keeps data on the vehicle.
func soundRoutes(from sources) *routing.Table {
	if from.routes == "" {
		return nil
	}
	var problems conf.Problems
	names := routing.Names{Signals: from.signals, Type: func(string) error { return nil }}
	if table := routing.Load(from.routes, names, &problems); problems.Err() == nil {
		return table
	}
	return routing.Parse(from.routes, []byte("routes: [{name: none, refuse: the routes file has errors}]"), names, &problems)
}
