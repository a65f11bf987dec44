package scheduler

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	"harnessgateway/internal/task"
	"harnessgateway/internal/wait"
	"harnessgateway/spawn"
	"harnessgateway/spawn/internal/registry"
)

// headStart is how much earlier a task counts as having arrived for each step of priority, so
// that a higher one goes first and a lower one still gets its turn.
const headStart = 10 * time.Second

// resources are a part of the node.
type resources struct {
	milli  int64 // of a CPU
	memory spawn.Size
}

func (r resources) plus(o resources) resources {
	return resources{r.milli + o.milli, r.memory + o.memory}
}
func (r resources) minus(o resources) resources {
	return resources{r.milli - o.milli, r.memory - o.memory}
}
func (r resources) fits(in resources) bool { return r.milli <= in.milli && r.memory <= in.memory }

// job is a local task's place in the queue. Its input stays in the store.
type job struct {
	id        string
	agentType string
	fallback  string // may take over while agentType is out of rotation
	vehicle   string // whose share of the cloud it takes
	rank      time.Time
	size      int
	need      resources
	private   bool             // it cannot use a resident agent's shared process
	checked   *registry.Schema // its stored input is known to fit this
	parking   *parking         // how its last attempt ended, until it is parked

	// The queue's own.
	lane      *lane
	diverted  bool // lane is the fallback's
	index     int  // in its line, or -1
	running   bool
	finishing bool // it runs, but holds nothing any more
	holds     resources
	sharing   bool
	host
	seated
	admitted chan struct{} // on a worker: closed when it is taken
}

// laneKind is how a type's tasks use the node.
type laneKind struct {
	limit  int       // at once; 0 for no limit
	free   bool      // they take nothing of it
	shared bool      // they take need between them
	need   resources // by the manifest
	out    bool      // of rotation
}

// lane holds one type's jobs, so that a busy or unhealthy agent holds up no other.
type lane struct {
	laneKind
	ready   ready
	active  int
	sharers int
	holds   resources // for the sharers
}

// share is what one vehicle's jobs take of the queue.
type share struct {
	held  int
	bytes spawn.Size
}

// queue orders the local tasks and keeps their sum within the node's capacity.
type queue struct {
	limits  Limits
	total   resources
	changed chan struct{}
	freed   chan struct{} // a place may have come free
	door    chan struct{} // held by the first of those who wait for that

	mu        sync.Mutex
	lanes     map[string]*lane
	byID      map[string]*job  // ready, waiting to retry, or running
	shares    map[string]share // by vehicle
	held      int              // places taken, by those and by tasks being stored
	bytes     spawn.Size
	running   int
	finishing int    // of those
	hosts     []*job // running, and waiting for a hand-off
	used      resources
	shared    resources // the part of used that lanes hold
	outposts
}

func newQueue(n Node, l Limits) *queue {
	return &queue{
		limits: l, total: resources{int64(n.CPU * 1000), n.Memory},
		changed: make(chan struct{}, 1), freed: make(chan struct{}, 1), door: make(chan struct{}, 1),
		lanes: map[string]*lane{}, byID: map[string]*job{}, shares: map[string]share{},
	}
}

func (q *queue) needOf(c spawn.Constraints) resources { return needWithin(c, q.total) }

// needWithin is capped, so that no task waits for more than its node has.
func needWithin(c spawn.Constraints, total resources) resources {
	return resources{min(max(int64(cmp.Or(c.CPU, defaultCPU)*1000), 10), total.milli), min(cmp.Or(c.Memory, defaultMemory), total.memory)}
}

func (q *queue) lane(agentType string) *lane {
	if q.lanes[agentType] == nil {
		q.lanes[agentType] = new(lane)
	}
	return q.lanes[agentType]
}

// configure sets every lane's kind. The jobs of a type that is gone run, to fail with the reason.
func (q *queue) configure(kinds map[string]laneKind) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for agentType := range kinds {
		q.lane(agentType)
	}
	for agentType, l := range q.lanes {
		l.laneKind = kinds[agentType]
	}
	q.reenter()
}

// reenter finds each ready job its lane anew.
func (q *queue) reenter() {
	var ready []*job
	for _, c := range q.classes {
		ready = append(ready, c.ready.drain()...)
	}
	q.classes, q.classOf = nil, nil
	for _, l := range q.lanes {
		ready = append(ready, l.ready.drain()...)
	}
	for _, j := range ready {
		q.enter(j)
	}
}

// enter makes a job ready: in its own lane, or in its fallback's while only that is in rotation.
func (q *queue) enter(j *job) {
	j.lane, j.diverted = q.lane(j.agentType), false
	if l := q.lanes[j.fallback]; j.lane.out && l != nil && !l.out {
		j.lane, j.diverted = l, true
	}
	q.enterClass(j)
	j.lane.ready.add(j)
	wait.Wake(q.changed)
}

// reserve takes a place for a job whose task is about to be stored. With force, it does so
// whatever the limits.
func (q *queue) reserve(j *job, force bool) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch waiting, l, own := q.held-q.running, q.waitsIn(j), q.shares[j.vehicle]; {
	case q.byID[j.id] != nil:
		return task.ErrExists
	case force:
	case waiting >= q.limits.MaxQueued || waiting > 0 && q.bytes+spawn.Size(j.size) > q.limits.MaxQueuedSize:
		return &spawn.Error{Code: spawn.CodeQueueFull, Rule: "limit", Message: fmt.Sprintf(
			"the queue is full: %d tasks wait (tasks.max_queued is %d, tasks.max_queued_size %v)", waiting, q.limits.MaxQueued, q.limits.MaxQueuedSize)}
	case own.held > 0 && (own.held >= q.limits.MaxQueued-waiting || own.bytes+spawn.Size(j.size) > q.limits.MaxQueuedSize-q.bytes):
		// No vehicle takes more than it leaves, so there is room however many of them flood.
		return &spawn.Error{Code: spawn.CodeQueueFull, Rule: "limit", Message: fmt.Sprintf("%s has its share of the queue: %d tasks", j.vehicle, own.held)}
	case l.out && l.ready.jobs > 0 && (2*waiting >= q.limits.MaxQueued || 2*q.bytes >= q.limits.MaxQueuedSize):
		// The other half is kept for the agents that work.
		return &spawn.Error{Code: spawn.CodeUnavailable, Rule: "limit", Message: fmt.Sprintf(
			"%s is out of rotation, and %d of its tasks wait already", j.agentType, l.ready.jobs)}
	case l.free && l.active >= q.limits.MaxQueued && 2*waiting >= q.limits.MaxQueued:
		// Likewise behind runs that may wait for the link for days.
		return &spawn.Error{Code: spawn.CodeQueueFull, Rule: "limit", Message: fmt.Sprintf(
			"%d tasks of %s are under way (tasks.max_queued), and %d wait for them", l.active, j.agentType, l.ready.jobs)}
	}
	q.count(j, 1)
	q.byID[j.id], j.index = j, -1
	return nil
}

// count adds a job to the sums, or with -1 takes it out.
func (q *queue) count(j *job, sign int) {
	size := spawn.Size(sign * j.size)
	q.held, q.bytes = q.held+sign, q.bytes+size
	if own := q.shares[j.vehicle]; j.vehicle != "" && own.held+sign > 0 {
		q.shares[j.vehicle] = share{own.held + sign, own.bytes + size}
	} else {
		delete(q.shares, j.vehicle)
	}
}

// push makes a job ready, unless it has lost its place.
func (q *queue) push(j *job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.byID[j.id] == j {
		q.enter(j)
	}
}

// replace has a job's next attempt be that of another job.
func (q *queue) replace(j, with *job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	j.agentType, j.fallback, j.need, j.private = with.agentType, with.fallback, with.need, with.private
	j.wish, j.second = with.wish, with.second
}

// remove gives up a task's place, if it has one. A running task gives it up when it stops.
func (q *queue) remove(id string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	j := q.byID[id]
	if j == nil || j.running {
		return
	}
	if j.index >= 0 {
		j.lane.ready.remove(j, false)
		wait.Wake(q.changed)
	}
	delete(q.byID, id)
	q.count(j, -1)
	wait.Wake(q.freed)
}

func (q *queue) holds(id string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.byID[id] != nil
}

// load returns the number of jobs, and the resources in use.
func (q *queue) load() (waiting, running int, used resources) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.held - q.running, q.running, q.used
}

// has reports whether any task of a type has a place.
func (q *queue) has(agentType string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, j := range q.byID {
		if j.agentType == agentType {
			return true
		}
	}
	return false
}

// busy returns how many of a type's tasks run or are ready to.
func (q *queue) busy(agentType string) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	if l := q.lanes[agentType]; l != nil {
		return l.active + l.ready.jobs
	}
	return 0
}

// runs reports whether a task's agent is at work on it.
func (q *queue) runs(id string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	j := q.byID[id]
	return j != nil && j.running
}

// overfull is the bound on hand-offs. It is twice that on requests, so that a queue full of those
// does not fail the tasks that have begun.
func (q *queue) overfull() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.held-q.running >= 2*q.limits.MaxQueued || q.bytes >= 2*q.limits.MaxQueuedSize
}
