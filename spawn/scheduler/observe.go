package scheduler

import (
	"log/slog"
	"sync"

	"harnessgateway/internal/task"
	"harnessgateway/spawn"
)

// watchers are told of the changes to single tasks.
type watchers struct {
	mu   sync.Mutex
	byID map[string]map[*func(*task.Record)]bool
}

// watch calls tell, which must not block, with each new version of a task until stop. It passes nil
// when versions may have been missed.
func (w *watchers) watch(id string, tell func(*task.Record)) (stop func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byID == nil {
		w.byID = map[string]map[*func(*task.Record)]bool{}
	}
	if w.byID[id] == nil {
		w.byID[id] = map[*func(*task.Record)]bool{}
	}
	w.byID[id][&tell] = true
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if delete(w.byID[id], &tell); len(w.byID[id]) == 0 {
			delete(w.byID, id)
		}
	}
}

func (w *watchers) tell(r *task.Record) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if r != nil {
		for tell := range w.byID[r.ID] {
			(*tell)(r)
		}
		return
	}
	for _, set := range w.byID {
		for tell := range set {
			(*tell)(nil)
		}
	}
}

// observe is told by the store, which is the one place that sees every change: the outbox and the
// link also end tasks.
func (s *Scheduler) observe(c task.Change) {
	if c.Record != nil {
		s.changed(c)
	}
	s.watchers.tell(c.Record)
}

func (s *Scheduler) changed(c task.Change) {
	r := c.Record
	if c.Foreign { // its writer counts, logs and traces it
		s.changedElsewhere(c)
		return
	}
	if !c.Created && r.Fresh == 0 {
		return
	}
	// A type that no manifest has comes from the link, and must not become a label.
	agentType := "unknown"
	if s.catalog.Load().Find(r.AgentType) != nil {
		agentType = r.AgentType
	}
	if c.Created {
		s.metrics.tasks.Inc(agentType, string(spawn.Requested))
		s.debug("a task was accepted", r, slog.String("to", r.To))
	}
	for _, step := range r.Steps[len(r.Steps)-min(r.Fresh, len(r.Steps)):] {
		s.metrics.step(agentType, step)
	}
	if !r.Status().Final() {
		return
	}
	s.queue.remove(r.ID)
	if last := r.Steps[len(r.Steps)-1]; last.Kind == task.Failed {
		s.failures.add(r)
	} else {
		s.debug("a task completed", r, slog.Int64("duration_ms", last.MS))
	}
	if finished := s.cfg.Wiring.Finished; finished != nil {
		finished(func() spawn.Task { return r.View(s.clock, nil, nil) })
	}
}
