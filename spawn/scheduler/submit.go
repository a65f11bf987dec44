package scheduler

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"harnessgateway/internal/task"
	"harnessgateway/spawn"
	"harnessgateway/spawn/internal/registry"
)

// Caller says who submits a request. The zero value is an anonymous caller.
type Caller struct {
	Name  string        // scopes the request's idempotency key
	Trace spawn.TraceID // continues the caller's trace
	Span  spawn.SpanID  // under this span
}

const maxKey = 256

// Submit returns a task's id once the task is on disk. Its errors are *spawn.Error.
func (s *Scheduler) Submit(ctx context.Context, caller Caller, req spawn.Request) (taskID string, err error) {
	r, err := s.prepare(&req)
	if err != nil {
		return "", err
	}
	if caller.Trace != (spawn.TraceID{}) {
		r.Trace = append(caller.Trace[:], caller.Span[:]...)
	}
	if req.TaskID == "" {
		return s.accept(ctx, r)
	}
	if len(req.TaskID) > maxKey {
		return "", &spawn.Error{Code: spawn.CodeInvalidRequest, Field: "task_id", Rule: "maxLength", Message: fmt.Sprintf("is longer than %d bytes", maxKey)}
	}

	body, err := spawn.Marshal(spawn.CBOR, &req)
	if err != nil {
		return "", refusal(err)
	}
	key, digest := sha256.Sum256([]byte(caller.Name+"\x00"+req.TaskID)), sha256.Sum256(body)
	r.Key, r.Digest = key[:16], digest[:16]
	defer s.keys.Lock(string(r.Key))()
	switch first, err := s.store.ByKey(ctx, r.Key); {
	case errors.Is(err, task.ErrNotFound):
		return s.accept(ctx, r)
	case err != nil:
		return "", refusal(err)
	case !bytes.Equal(first.Digest, r.Digest):
		return "", &spawn.Error{Code: spawn.CodeKeyReused, Field: "task_id", Rule: "idempotency", Message: "was used for a different request, which became task " + first.ID}
	default:
		return first.ID, nil
	}
}

// prepare validates a request, leaves its input in normal form, and places it.
func (s *Scheduler) prepare(req *spawn.Request) (*task.Record, error) {
	m, err := s.agents.Lookup(req.AgentType)
	if err != nil {
		return nil, err
	}
	if req.InputData, err = spawn.Normalize(req.InputData); err != nil {
		return nil, err
	}
	if err := checkRequest(m, req); err != nil {
		return nil, err
	}
	r := &task.Record{Head: task.Head{
		AgentType: req.AgentType, Constraints: over(req.Constraints, m.Constraints), Queued: s.clock.Now(),
	}}
	r.ID = s.newID(r.Queued)
	if r.To, err = s.place(m, r.Constraints); err != nil {
		return nil, err
	}
	if r.Input, err = task.Encode(req.InputData); err != nil {
		return nil, refusal(err)
	}
	return r, nil
}

func checkRequest(m *registry.Manifest, req *spawn.Request) error {
	if err := m.Input.Check("input_data", req.InputData); err != nil {
		return err
	}
	if err := req.Constraints.Validate(); err != nil {
		return err
	}
	return checkExtensions(req.Extensions)
}

// checkExtensions refuses what it cannot apply, because the caller may be counting on it.
func checkExtensions(names []string) error {
	if len(names) == 0 {
		return nil
	}
	return &spawn.Error{Code: spawn.CodeInvalidRequest, Field: "extensions", Rule: "known", Message: fmt.Sprintf("this node has no extension %.128q", names[0])}
}

// accept stores a task and sets it going.
func (s *Scheduler) accept(ctx context.Context, r *task.Record) (string, error) {
	r.InputSize = len(r.Input.Data)
	local := r.Phase() == task.Local
	if local {
		if err := s.queue.reserve(r); err != nil {
			return "", err
		}
	}
	// A caller who hangs up must not leave a task that is stored but not queued.
	if err := s.store.Create(context.WithoutCancel(ctx), r); err != nil {
		if local {
			s.queue.release(r.InputSize)
		}
		return "", refusal(err)
	}
	if local {
		s.queue.add(r)
	}
	if left, ok := r.Expiry(s.clock); ok {
		s.expiry.within(s.clock, left)
	}
	s.wake(r)
	return r.ID, nil
}

func refusal(err error) error {
	if _, ok := errors.AsType[*spawn.Error](err); ok {
		return err
	}
	return &spawn.Error{Code: spawn.CodeUnavailable, Message: err.Error()}
}
