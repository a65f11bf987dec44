package scheduler

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"harnessgateway/internal/extension"
	"harnessgateway/internal/task"
	"harnessgateway/spawn"
	"harnessgateway/spawn/internal/executor"
)

// child is a task that a running task spawns.
type child struct {
	key     string // the same key under the same parent gives the same task
	request spawn.Request
	config  spawn.Object // laid over the manifest's
	token   string       // a workflow run's consistency token
	masked  bool         // the agent learns nothing of the origin or the trace
}

// childID comes out the same after a restart, so that no node takes a child twice.
func (s *Scheduler) childID(parentID, key string) string {
	timestamp, _, _ := strings.Cut(parentID, "_")
	sum := sha256.Sum256([]byte(parentID + " " + key))
	return timestamp + "_" + s.cfg.Name + "_" + hex.EncodeToString(sum[:10])
}

// spawnChild submits a task with its parent's origin, trace and encryption, and by default its
// priority. Its errors are *spawn.Error.
func (s *Scheduler) spawnChild(ctx context.Context, parent *task.Record, c child) (id string, err error) {
	r := s.newRecord()
	r.ID = s.childID(parent.ID, c.key)
	defer s.keys.Lock(r.ID)()
	if _, err := s.store.Get(ctx, r.ID); err == nil {
		return r.ID, nil
	} else if !errors.Is(err, task.ErrNotFound) {
		return "", refusal(err)
	}

	trace, span := parent.TraceID(), task.SpanID(parent.ID, task.RunSpan)
	r.Trace, r.Trigger, r.Truncated = slices.Concat(trace[:], span[:]), parent.Trigger, parent.Truncated
	r.Arose, r.Lineage = cmp.Or(parent.Arose, parent.Queued), task.Lineage{Parent: parent.ID, Token: c.token, Masked: c.masked}
	if s.cfg.Name == task.Cloud {
		r.Vehicle = parent.Origin(s.clock).Vehicle
	}
	req := c.request
	req.Constraints.Priority = cmp.Or(req.Constraints.Priority, parent.Constraints.Priority)
	if encrypted(parent) && !slices.Contains(req.Extensions, extension.Encryption) {
		req.Extensions = append(slices.Clone(req.Extensions), extension.Encryption)
	}
	return s.submit(ctx, &placing{s: s, req: &req, r: r, config: c.config}, nil)
}

// sealConfig packs a child's configuration, once it is known whether the child is encrypted.
func (s *Scheduler) sealConfig(r *task.Record, config spawn.Object) (task.Payload, error) {
	config, err := spawn.Normalize(config)
	if err != nil {
		return task.Payload{}, err
	}
	if text, _ := spawn.Marshal(spawn.JSON, config); len(text) > task.MaxConfig {
		return task.Payload{}, &spawn.Error{Code: spawn.CodeTooLarge, Field: "config", Rule: "limit", Message: fmt.Sprintf("is larger than %v", spawn.Size(task.MaxConfig))}
	}
	return s.seal(r, config)
}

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
		if _, permanent := errors.AsType[*spawn.Error](err); err == nil || permanent || ctx.Err() != nil || !s.sleep(storeRetry) {
			return v, err
		}
	}
}
