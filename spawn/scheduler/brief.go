package scheduler

import (
	"errors"
	"sync"
	"time"

	"harnessgateway/internal/task"
	"harnessgateway/spawn"
)

// A resident agent is brief for a second after it has answered within briefRun. Its tasks spend more
// time in the store than in the agent, so they are treated differently in three ways:
//   - A task's start is written with its result, or after briefRun if there is none yet.
//   - A task gives its turn at the agent to the next while its result is synced.
//   - A caller who finds the queue full waits up to briefWait for a place, which paces a burst.
const (
	briefRun  = 10 * time.Millisecond
	briefWait = 250 * time.Millisecond

	// These bound the results that wait in memory, and the work that a power cut would repeat.
	maxFinishing       = 128
	maxFinishingOutput = 4 << 10
)

func (a *agent) brief() bool {
	last := a.lastBrief.Load()
	return last != nil && time.Since(*last) < time.Second
}

// mayStartLate reports whether nobody acts on a task's start. A workflow rolls back a step that
// has one, and a task that sends must be seen to run before its messages are.
func (a *agent) mayStartLate(r *task.Record) bool {
	return a.brief() && r.Lineage.Parent == "" && !a.SideEffects && len(a.SendsTo) == 0
}

// lateStart holds back the write of an attempt's start.
type lateStart struct {
	timer   *time.Timer
	writing sync.WaitGroup
}

func (l *lateStart) begin(p *progress) {
	l.writing.Add(1)
	l.timer = time.AfterFunc(briefRun, func() {
		defer l.writing.Done()
		p.write()
	})
}

// end reports whether the start was left for the result to write.
func (l *lateStart) end() bool {
	if l.timer != nil && l.timer.Stop() {
		return true
	}
	l.writing.Wait()
	return false
}

// finish gives back what take took, ahead of stopped, for a job that has only its result to store.
// An agent that takes one task at a time is left to have its results in order.
func (q *queue) finish(j *job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.finishing < maxFinishing && j.lane.limit != 1 {
		q.vacate(j)
		j.finishing = true
		q.finishing++
	}
}

// reserveSoon is reserve for a caller who waits in line for a place.
func (q *queue) reserveSoon(j *job) error {
	if len(q.door) == 0 {
		if err := q.reserve(j, false); !isFull(err) {
			return err
		}
	}
	late := time.After(briefWait)
	select {
	case q.door <- struct{}{}:
		defer func() { <-q.door }()
	case <-late:
		return q.reserve(j, false)
	}
	for {
		err := q.reserve(j, false)
		if !isFull(err) {
			return err
		}
		select {
		case <-q.freed:
		case <-late:
			return err
		}
	}
}

func isFull(err error) bool {
	e, ok := errors.AsType[*spawn.Error](err)
	return ok && e.Code == spawn.CodeQueueFull
}
