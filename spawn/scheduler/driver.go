package scheduler

import (
	"context"
	"errors"
	"time"

	"harnessgateway/internal/task"
	"harnessgateway/internal/wait"
	"harnessgateway/spawn"
	"harnessgateway/spawn/internal/executor"
)

// A driver serves a type in this process. It takes none of the node's capacity, may run for days,
// and is called again after a restart. ctx ends only when the scheduler closes or another replica
// takes over, and what the driver then returns is ignored.
// A *spawn.Error gives the failure its code.
type driver func(ctx context.Context, d *drive) (spawn.Object, error)

// drive is a driver's view of its task.
type drive struct {
	s    *Scheduler
	task *task.Record
	// cancelled ends once a caller has cancelled the task, which the driver is to wind up.
	cancelled context.Context
	// summary, if the driver sets it, stays in the finished task's record.
	summary []byte
}

// driverOf returns nil for a task that an agent runs.
func (c *catalog) driverOf(r *task.Record) driver {
	if d := c.drivers[r.AgentType]; d != nil || r.OutputSize == 0 {
		return d
	}
	return c.orphans
}

func (s *Scheduler) drive(ctx context.Context, run driver, p *progress) (outcome, error) {
	r := p.r
	start := time.Now()
	if r.Status() == spawn.Started {
		start = start.Add(-s.ranFor(r))
	} else {
		p.started(0, r.AgentType)
		p.write()
	}
	cancelled, cancel := context.WithCancel(context.Background())
	defer cancel()
	if r.Withdrawn != "" {
		cancel()
	}
	defer context.AfterFunc(ctx, func() {
		if p.held.Err() == nil {
			cancel()
		}
	})()
	d := &drive{s: s, task: r, cancelled: cancelled}
	output, err := run(p.held, d)
	if _, parks := errors.AsType[*parking](err); parks {
		return outcome{}, err
	} else if err == nil {
		output, err = spawn.Normalize(output)
	}
	out := s.outcomeOf(r, executor.Outcome{Output: output, Duration: time.Since(start)})
	if err != nil {
		out = s.failure(spawn.CodeBusinessError, err)
	}
	out.retriable, out.summary = false, d.summary
	return out, nil
}

// input reads the task's input, which a driver that waits for long should not hold.
func (d *drive) input(ctx context.Context) (spawn.Object, error) {
	return insist(ctx, d.s, func() (spawn.Object, error) { return d.s.input(d.task) })
}

// insist repeats a read while the store fails.
func insist[T any](ctx context.Context, s *Scheduler, read func() (T, error)) (T, error) {
	for {
		v, err := read()
		if _, permanent := errors.AsType[*spawn.Error](err); err == nil || permanent || ctx.Err() != nil || !wait.Sleep(s.ctx, storeRetry) {
			return v, err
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
