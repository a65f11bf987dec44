package scheduler

import (
	"cmp"
	"container/heap"
	"fmt"
	"sync"
	"time"

	"harnessgateway/internal/task"
	"harnessgateway/spawn"
)

// headStart is how much earlier a task counts as having arrived for each step of priority, so
// that a higher one goes first and a lower one still gets its turn.
const headStart = 10 * time.Second

// job is a local task's place in the queue. Its input stays in the store.
type job struct {
	id     string
	rank   time.Time
	size   int
	milli  int64 // of a CPU
	memory spawn.Size
	index  int // in the heap, or -1
}

// queue orders the local tasks and keeps their sum within the node's capacity.
type queue struct {
	limits      Limits
	totalMilli  int64
	totalMemory spawn.Size
	changed     chan struct{}

	mu      sync.Mutex
	ready   jobHeap
	byID    map[string]*job // ready, waiting to retry, or running
	held    int             // places taken, by those and by tasks being stored
	bytes   spawn.Size
	running int
	milli   int64
	memory  spawn.Size
}

func newQueue(n Node, l Limits) *queue {
	return &queue{limits: l, totalMilli: int64(n.CPU * 1000), totalMemory: n.Memory, changed: make(chan struct{}, 1), byID: map[string]*job{}}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// reserve takes a place for a task that is about to be stored.
func (q *queue) reserve(r *task.Record) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	waiting := q.held - q.running
	if waiting >= q.limits.MaxQueued || waiting > 0 && q.bytes+spawn.Size(r.InputSize) > q.limits.MaxQueuedSize {
		return &spawn.Error{Code: spawn.CodeQueueFull, Rule: "limit", Message: fmt.Sprintf(
			"the queue is full: %d tasks wait (tasks.max_queued is %d, tasks.max_queued_size %v)", waiting, q.limits.MaxQueued, q.limits.MaxQueuedSize)}
	}
	q.held++
	q.bytes += spawn.Size(r.InputSize)
	return nil
}

func (q *queue) release(size int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.held--
	q.bytes -= spawn.Size(size)
}

// resume queues a task that was accepted before a restart, whatever the limits are now.
func (q *queue) resume(r *task.Record) {
	q.held++
	q.bytes += spawn.Size(r.InputSize)
	q.add(r)
}

// add queues a task that has a place.
func (q *queue) add(r *task.Record) {
	c := r.Constraints
	q.push(&job{
		id: r.ID, size: r.InputSize, rank: time.Now().Add(-time.Duration(r.Priority()) * headStart),
		// Capped, so that no task waits for more than the node has.
		milli:  min(max(int64(cmp.Or(c.CPU, defaultCPU)*1000), 10), q.totalMilli),
		memory: min(cmp.Or(c.Memory, defaultMemory), q.totalMemory),
	})
}

func (q *queue) push(j *job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.byID[j.id] = j
	heap.Push(&q.ready, j)
	signal(q.changed)
}

// take returns the first job if it fits. Nothing overtakes it, or a large one would never run.
func (q *queue) take() *job {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.ready) == 0 || q.milli+q.ready[0].milli > q.totalMilli || q.memory+q.ready[0].memory > q.totalMemory {
		return nil
	}
	j := heap.Pop(&q.ready).(*job)
	q.running, q.milli, q.memory = q.running+1, q.milli+j.milli, q.memory+j.memory
	return j
}

// stopped gives back what take took. The job keeps its place.
func (q *queue) stopped(j *job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.running, q.milli, q.memory = q.running-1, q.milli-j.milli, q.memory-j.memory
	signal(q.changed)
}

// remove gives up a task's place, if it has one.
func (q *queue) remove(id string) {
	q.mu.Lock()
	j := q.byID[id]
	delete(q.byID, id)
	if j != nil && j.index >= 0 {
		heap.Remove(&q.ready, j.index)
		signal(q.changed)
	}
	q.mu.Unlock()
	if j != nil {
		q.release(j.size)
	}
}

func (q *queue) runningNow() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.running
}

type jobHeap []*job

func (h jobHeap) Len() int           { return len(h) }
func (h jobHeap) Less(a, b int) bool { return h[a].rank.Before(h[b].rank) }

func (h jobHeap) Swap(a, b int) {
	h[a], h[b] = h[b], h[a]
	h[a].index, h[b].index = a, b
}

func (h *jobHeap) Push(x any) {
	j := x.(*job)
	j.index = len(*h)
	*h = append(*h, j)
}

func (h *jobHeap) Pop() any {
	j := (*h)[len(*h)-1]
	j.index, *h = -1, (*h)[:len(*h)-1]
	return j
}
