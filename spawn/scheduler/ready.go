package scheduler

import (
	"container/heap"
	"time"

	"harnessgateway/spawn"
)

// ready holds a lane's jobs that could start now, in a line for each vehicle. A line that has been
// served goes to the back, so one vehicle's backlog delays another's task by one turn.
type ready struct {
	lines map[string]*line
	turns ordered[*line]
	jobs  int
}

type line struct {
	jobs   ordered[*job]
	served time.Time
	index  int
}

// due gives a backlog no more than the default priority, whatever its tasks claim.
func (l *line) due() time.Time {
	if again := l.served.Add(-spawn.DefaultPriority * headStart); again.After(l.jobs[0].rank) {
		return again
	}
	return l.jobs[0].rank
}

func (l *line) place(i int)   { l.index = i }
func (j *job) due() time.Time { return j.rank }
func (j *job) place(i int)    { j.index = i }

func (r *ready) add(j *job) {
	r.jobs++
	if l := r.lines[j.vehicle]; l != nil {
		heap.Push(&l.jobs, j)
		heap.Fix(&r.turns, l.index)
		return
	}
	if r.lines == nil {
		r.lines = map[string]*line{}
	}
	l := new(line)
	r.lines[j.vehicle] = l
	heap.Push(&l.jobs, j)
	heap.Push(&r.turns, l)
}

// remove takes a job out; with served, at the cost of its line's turn.
func (r *ready) remove(j *job, served bool) {
	l := r.lines[j.vehicle]
	if r.jobs--; len(l.jobs) == 1 {
		heap.Remove(&r.turns, l.index)
		delete(r.lines, j.vehicle)
		j.index = -1
		return
	}
	if heap.Remove(&l.jobs, j.index); served {
		l.served = time.Now()
	}
	heap.Fix(&r.turns, l.index)
}

// drain takes every job out.
func (r *ready) drain() (jobs []*job) {
	for _, l := range r.turns {
		jobs = append(jobs, l.jobs...)
	}
	*r = ready{}
	return jobs
}

// ordered is a heap with the earliest first, whose elements know their places.
type ordered[T interface {
	due() time.Time
	place(int)
}] []T

func (h ordered[T]) Len() int           { return len(h) }
func (h ordered[T]) Less(a, b int) bool { return h[a].due().Before(h[b].due()) }

func (h ordered[T]) Swap(a, b int) {
	h[a], h[b] = h[b], h[a]
	h[a].place(a)
	h[b].place(b)
}

func (h *ordered[T]) Push(x any) {
	x.(T).place(len(*h))
	*h = append(*h, x.(T))
}

func (h *ordered[T]) Pop() any {
	last := (*h)[len(*h)-1]
	clear((*h)[len(*h)-1:])
	*h = (*h)[:len(*h)-1]
	last.place(-1)
	return last
}
