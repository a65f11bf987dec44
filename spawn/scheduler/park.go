package scheduler

import (
	"context"
	"time"

	"harnessgateway/internal/task"
)

// parking is what a driver returns to wait with no goroutine, and nothing in memory but its place
// in the queue. It is called again once one of the children has ended, its task has been cancelled,
// or the deadline has passed.
type parking struct {
	children []string
	deadline time.Time // zero for none
}

func (*parking) Error() string { return "the task waits for its children" }

// park reports false unless the job's attempt has just ended with a parking. The job still counts
// as running, so that it takes no place from those that wait for the node.
func (s *Scheduler) park(j *job) bool {
	p := j.parking
	if j.parking = nil; p == nil {
		return false
	}
	asleep, wake := context.WithCancel(s.ctx)
	see := func(r *task.Record) {
		if r == nil || r.Status().Final() || r.ID == j.id && r.Withdrawn != "" {
			wake()
		}
	}
	stops := []func(){wake}
	if !p.deadline.IsZero() {
		timer := time.AfterFunc(time.Until(p.deadline), wake)
		stops = append(stops, func() { timer.Stop() })
	}
	for _, id := range append(p.children, j.id) {
		stops = append(stops, s.watchers.watch(id, see))
		r, _ := s.store.Get(s.ctx, id) // if that fails, the driver finds out why
		see(r)
	}
	context.AfterFunc(asleep, func() {
		for _, stop := range stops {
			stop()
		}
		s.queue.rouse(j)
	})
	return true
}

// ranFor returns how long ago a task that is driven again began.
func (s *Scheduler) ranFor(r *task.Record) time.Duration {
	ran := s.clock.Since(r.Queued)
	for _, step := range r.Steps {
		if step.Kind == task.Assigned {
			return max(0, ran-time.Duration(step.MS)*time.Millisecond)
		}
	}
	return 0
}
