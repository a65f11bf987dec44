package scheduler

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"harnessgateway/internal/conf"
	"harnessgateway/internal/task"
	"harnessgateway/spawn"
)

// Wired is the side of a scheduler that triggers and the link use. Its arguments are internal to
// this module, and it is no part of the public API.
type Wired struct{ s *Scheduler }

// Wired returns the scheduler's internal side.
func (s *Scheduler) Wired() Wired { return Wired{s} }

// NewID makes the id for a firing that is journalled before it is spawned.
func (w Wired) NewID() string { return w.s.newID(w.s.clock.Now()) }

// Fire spawns a trigger's request.
func (w Wired) Fire(ctx context.Context, f task.Firing) (taskID string, err error) {
	r, err := w.s.prepare(&f.Request)
	if err != nil {
		return "", err
	}
	if f.ID != "" {
		r.ID = f.ID
	}
	r.Trigger, r.Arose, r.Truncated = f.Trigger, f.At, f.Truncated
	return w.s.accept(ctx, r)
}

// Adopt stores a task that another node made. One that cannot run here is stored as failed, so
// that its result gives the reason. An error means that the sender should try again later.
func (w Wired) Adopt(ctx context.Context, r *task.Record) (duplicate bool, err error) {
	s := w.s
	defer s.keys.Lock(r.ID)()
	if known, err := s.store.Get(ctx, r.ID); err == nil {
		return true, w.repeatResult(ctx, known)
	} else if !errors.Is(err, task.ErrNotFound) {
		return false, err
	}

	r.Queued = s.clock.Now()
	if r.Withdrawn != "" {
		r.Steps = []task.Step{task.Withdrawal(s.clock, r.Withdrawn)}
	} else if err := w.vet(r); err != nil {
		code := spawn.CodeInvalidInput
		if e, ok := errors.AsType[*spawn.Error](err); ok {
			code = e.Code
		}
		s.log.Warn("refused a task from the link", "task_id", r.ID, "error", err)
		r.Steps = []task.Step{task.Failure(s.clock, code, fmt.Sprintf("%s refused it: %.1000s", s.cfg.Name, err))}
	}
	if r.Constraints.Validate() != nil {
		r.Constraints = spawn.Constraints{}
	}
	r.Withdrawn, r.Fresh = "", len(r.Steps)
	_, err = s.accept(ctx, r)
	return false, err
}

// repeatResult serves a sender that asks again after its receipt: it has lost the result since.
func (w Wired) repeatResult(ctx context.Context, r *task.Record) (err error) {
	if r.Returned {
		r, err = w.s.store.Update(ctx, r.ID, func(r *task.Record) error {
			r.Returned = false
			return nil
		})
	}
	if err == nil {
		w.s.wake(r)
	}
	return err
}

func (w Wired) vet(r *task.Record) error {
	m, err := w.s.agents.Lookup(r.AgentType)
	if err != nil {
		return err
	}
	w.s.vetting <- struct{}{}
	defer func() { <-w.s.vetting }()
	input, err := r.Input.Decode()
	if err != nil {
		return fmt.Errorf("input_data cannot be read: %w", err)
	}
	if err := checkRequest(m, &spawn.Request{InputData: input, Constraints: r.Constraints, Extensions: r.Extensions}); err != nil {
		return err
	}
	r.Constraints = over(r.Constraints, m.Constraints)
	return w.s.cannotRun(m, r.Constraints)
}

// Receipted records that a peer has stored a task.
func (w Wired) Receipted(ctx context.Context, peer, id string) error {
	_, err := w.s.store.Update(ctx, id, func(r *task.Record) error {
		if r.To != peer || len(r.Steps) > 0 {
			return task.ErrUnchanged
		}
		return r.Add(w.s.assignment(r, peer))
	})
	return unlessSettled(err)
}

// Conclude records the result that a peer reports for a task that was sent to it. It returns
// task.ErrNotFound if there is no such task.
func (w Wired) Conclude(ctx context.Context, peer, id string, result task.State) error {
	if result.Status() == spawn.Completed {
		if _, err := result.Output.Decode(); err != nil {
			result.Steps[len(result.Steps)-1] = task.Failure(w.s.clock, spawn.CodeInvalidOutput, fmt.Sprintf("the output cannot be read: %.1000s", err))
			result.Output = task.Payload{}
		}
	}
	_, err := w.s.store.Update(ctx, id, func(r *task.Record) error {
		if r.To != peer {
			return task.ErrNotFound
		}
		steps := result.Steps
		if len(r.Steps) > 0 && steps[0].Kind == task.Assigned {
			steps = steps[1:] // the receipt has said so
		}
		r.Output, r.OutputSize, r.Retries = result.Output, len(result.Output.Data), result.Retries
		return r.Add(steps...)
	})
	if errors.Is(err, task.ErrUnchanged) {
		return nil
	}
	return err
}

// Returned records that a peer has stored a task's result.
func (w Wired) Returned(ctx context.Context, peer, id string) error {
	_, err := w.s.store.Update(ctx, id, func(r *task.Record) error {
		if r.From != peer || r.Phase() != task.Returning {
			return task.ErrUnchanged
		}
		r.Returned = true
		return nil
	})
	return unlessSettled(err)
}

// unlessSettled drops the errors that only say that there was nothing left to do.
func unlessSettled(err error) error {
	if errors.Is(err, task.ErrUnchanged) || errors.Is(err, task.ErrNotFound) {
		return nil
	}
	return err
}

// Check reports, without touching any state, what is wrong with the manifests and with the given
// uses of them. It serves this module's check commands.
func Check(cfg Config, at conf.Pos, uses []task.Use, problems *conf.Problems) {
	s := newScheduler(cfg, at.Key("agents"), problems)
	if cfg.Node.CPU < 0 {
		problems.Errorf(at.Entry("node", "cpu"), "cpu must not be negative")
	}
	if cfg.Limits.MaxQueued < 0 {
		problems.Errorf(at.Entry("tasks", "max_queued"), "max_queued must not be negative")
	}
	for _, m := range s.agents.All() {
		if fallback := m.Constraints.FallbackAgent; fallback != "" && m.Run != nil {
			if _, err := s.agents.Lookup(fallback); err != nil {
				problems.Errorf(m.Pos.Entry("constraints", "fallback_agent"), "fallback %v", err)
			}
		}
	}
	for _, use := range uses {
		m, err := s.agents.Lookup(use.AgentType)
		if err != nil {
			problems.Errorf(use.Pos.Key("spawn"), "trigger %s: %v", use.Trigger, err)
			continue
		}
		for _, key := range m.Input.Required() {
			if !slices.Contains(use.InputKeys, key) {
				problems.Errorf(use.Pos.Key("input"), "trigger %s: the input_schema of %s requires %q, which the trigger does not give", use.Trigger, m.AgentType, key)
			}
		}
		if err := checkExtensions(use.Extensions); err != nil {
			problems.Errorf(use.Pos.Key("extensions"), "trigger %s: %v", use.Trigger, err)
		}
		if _, err := s.place(m, over(use.Constraints, m.Constraints)); err != nil {
			problems.Warnf(use.Pos.Key("spawn"), "trigger %s: every firing will be refused, since it cannot go to a cloud and %v", use.Trigger, err)
		}
	}
}
