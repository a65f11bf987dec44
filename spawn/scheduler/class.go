package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"harnessgateway/internal/task"
)

// class is the ready jobs of one type that fit the same nodes, so that a task whose worker is away
// holds up no other.
type class struct {
	lane
	agentType string
	workers   []*outpost
	local     bool
	sick      bool // it has nodes that are there, and the type is out of rotation on all of them
}

// wish is a demand, and whether this node meets it.
type wish struct {
	demand
	local bool
	key   string
}

// maxWishes bounds a cache, since requests can differ without end.
const maxWishes = 4096

// wishes gives a job what the choice of a worker needs.
func (s *Scheduler) wishes(cat *catalog, r *task.Record, j *job) {
	m := cat.Find(r.AgentType)
	if s.cfg.Wiring.Workers == nil || cat.driverOf(r) != nil {
		return
	}
	wishFor := func(d demand) *wish {
		c := d.c
		return &wish{d, s.cannotRun(d.m, c) == nil, fmt.Sprintf("%p %v %d %q %q %t %q %q", d.m, c.CPU, c.Memory, c.GPU, c.NodeSelector, c.Permissions == nil, c.Permissions, c.Sandbox)}
	}
	if m != nil {
		j.wish = wishFor(demand{m, within(r.Constraints, m)})
	}
	if fallback, c := s.fallbackOf(cat, r); fallback != nil && r.Fallback {
		j.wish = wishFor(demand{fallback, c})
	} else if fallback != nil {
		j.second = wishFor(demand{fallback, c})
	}
	if node := assignee(r); node != s.cfg.Name {
		j.resumes = node
	}
}

// classFor returns nil if no worker fits.
func (q *queue) classFor(w *wish) *class {
	if w == nil || len(q.workers) == 0 {
		return nil
	}
	if c, known := q.classOf[w.key]; known {
		return c
	}
	if q.classOf == nil || len(q.classOf) >= maxWishes {
		q.classOf = map[string]*class{}
	}
	c := &class{agentType: w.m.AgentType, local: w.local}
	there, well := w.local, w.local && !q.lane(c.agentType).out
	var names []string
	for name, o := range q.workers {
		if w.fits(o.Worker) {
			c.workers, names = append(c.workers, o), append(names, name)
			there, well = there || takesOrders(o.Worker), well || o.serves(c.agentType)
		}
	}
	if c.out, c.sick = !well, there && !well; len(names) == 0 {
		q.classOf[w.key] = nil
		return nil
	}
	slices.Sort(names)
	key := fmt.Sprint(c.agentType, " ", c.local, " ", strings.Join(names, " "))
	if q.classes == nil {
		q.classes = map[string]*class{}
	}
	q.classes[key] = cmp.Or(q.classes[key], c)
	q.classOf[w.key] = q.classes[key]
	return q.classes[key]
}

// enterClass corrects enter's choice of a lane where a worker fits the job or its fallback.
func (q *queue) enterClass(j *job) {
	own, second := q.classFor(j.wish), q.classFor(j.second)
	sick := own != nil && own.sick || own == nil && q.lane(j.agentType).out
	switch j.class = nil; {
	case j.resumes != "":
		j.class, j.diverted = &q.adrift, false
	case sick && second != nil && !second.out:
		j.class, j.diverted = second, true
	case sick && second == nil && j.second != nil && j.second.local && !q.lane(j.fallback).out:
		j.lane, j.diverted = q.lane(j.fallback), true
	case own != nil:
		j.class, j.diverted = own, false
	case j.diverted && j.second != nil && !j.second.local:
		j.lane, j.diverted = q.lane(j.agentType), false
	}
	if j.class != nil {
		j.lane = &j.class.lane
	}
}

// waitsIn returns the lane in which a new job would wait for its own type.
func (q *queue) waitsIn(j *job) *lane {
	if c := q.classFor(j.wish); c != nil {
		return &c.lane
	}
	return q.lane(j.agentType)
}

func (j *job) wanted() *wish {
	if j.diverted {
		return j.second
	}
	return j.wish
}

// mayStay reports whether a ready job can start on this node whatever the room.
func (q *queue) mayStay(j *job) bool {
	return j.class == nil || j.class.local && !q.lane(j.class.agentType).out
}

// rewish brings a job up to date with the manifests, for its next attempt.
func (q *queue) rewish(fresh *job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if j := q.byID[fresh.id]; !j.diverted {
		j.wish, j.second = fresh.wish, fresh.second
	} else {
		j.second = fresh.wish
	}
}

// Backlog counts, by type, the tasks that wait and that a worker could run.
func (w Wired) Backlog() map[string]int {
	q := w.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	backlog := map[string]int{}
	for _, o := range q.workers {
		for agentType := range o.Agents {
			backlog[agentType] = 0
		}
	}
	for _, c := range q.classes {
		backlog[c.agentType] += c.ready.jobs
	}
	return backlog
}
