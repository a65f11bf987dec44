package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"

	"harnessgateway/internal/task"
	"harnessgateway/spawn"
)

// Task returns a task. Its errors are *spawn.Error.
func (s *Scheduler) Task(ctx context.Context, id string) (spawn.Task, error) {
	r, err := s.get(ctx, id)
	if err != nil {
		return spawn.Task{}, err
	}
	return s.view(ctx, r, true)
}

func (s *Scheduler) get(ctx context.Context, id string) (*task.Record, error) {
	var r *task.Record
	err := task.ErrNotFound
	if _, ok := spawn.NodeOf(id); ok {
		r, err = s.store.Get(ctx, id)
	}
	if errors.Is(err, task.ErrNotFound) {
		return nil, &spawn.Error{Code: spawn.CodeNotFound, Message: fmt.Sprintf("no task %.128q is kept here", id)}
	} else if err != nil {
		return nil, refusal(err)
	}
	return r, nil
}

func (s *Scheduler) view(ctx context.Context, r *task.Record, withInput bool) (_ spawn.Task, err error) {
	var input, output spawn.Object
	var p task.Payload
	if withInput {
		p, err = s.store.Input(ctx, r)
		input, err = s.show(r, p, err)
	}
	if err == nil && r.Status() == spawn.Completed {
		p, err = s.store.Output(ctx, r)
		output, err = s.show(r, p, err)
	}
	if err != nil {
		return spawn.Task{}, refusal(err)
	}
	return s.openSteps(r).View(s.clock, input, output), nil
}

// A page ends early at these bounds, so that no listing holds much memory or takes long.
const (
	pageWeight = 8 << 20
	pageReads  = 20_000
)

// Tasks lists tasks, newest first. Its errors are *spawn.Error.
func (s *Scheduler) Tasks(ctx context.Context, f spawn.Filter) (spawn.Page, error) {
	return s.list(ctx, f, func(r *task.Record) (spawn.Task, error) { return s.view(ctx, r, true) })
}

// Outline is Scheduler.Task without the input and the output, which it does not read.
func (w Wired) Outline(ctx context.Context, id string) (spawn.Task, error) {
	r, err := w.s.get(ctx, id)
	if err != nil {
		return spawn.Task{}, err
	}
	return w.s.outline(r)
}

// Outlines is the same for Scheduler.Tasks.
func (w Wired) Outlines(ctx context.Context, f spawn.Filter) (spawn.Page, error) {
	return w.s.list(ctx, f, w.s.outline)
}

func (s *Scheduler) outline(r *task.Record) (spawn.Task, error) {
	return s.openSteps(r).View(s.clock, nil, nil), nil
}

func (s *Scheduler) list(ctx context.Context, f spawn.Filter, view func(*task.Record) (spawn.Task, error)) (spawn.Page, error) {
	before, err := checkFilter(f)
	if err != nil {
		return spawn.Page{}, err
	}
	page := spawn.Page{Tasks: []spawn.Task{}}
	var weight, reads int
	for r, err := range s.candidates(ctx, f, before) {
		if err != nil {
			return spawn.Page{}, refusal(err)
		}
		match := s.matches(f, r)
		if reads++; reads > pageReads || match && (len(page.Tasks) == cmp.Or(f.Limit, spawn.DefaultLimit) || weight > pageWeight) {
			page.Next = strconv.FormatUint(r.Seq+1, 10)
			break
		}
		if match {
			t, err := view(r)
			if err != nil {
				return spawn.Page{}, err
			}
			page.Tasks, weight = append(page.Tasks, t), weight+weigh(t.InputData)+weigh(t.Output)
		}
	}
	return page, nil
}

func checkFilter(f spawn.Filter) (before uint64, err error) {
	bad := func(field, message string) (uint64, error) {
		return 0, &spawn.Error{Code: spawn.CodeInvalidRequest, Field: field, Rule: "range", Message: message}
	}
	if !slices.Contains([]spawn.Status{"", spawn.Requested, spawn.Assigned, spawn.Started, spawn.Completed, spawn.Failed}, f.Status) {
		return bad("status", "must be requested, assigned, started, completed or failed")
	}
	if f.Limit < 0 || f.Limit > spawn.MaxLimit {
		return bad("limit", fmt.Sprintf("must be between 1 and %d", spawn.MaxLimit))
	}
	if f.Next == "" {
		return math.MaxUint64, nil
	}
	if before, err = strconv.ParseUint(f.Next, 10, 64); err != nil {
		return bad("next", "must be the next of an earlier page")
	}
	return before, nil
}

func (s *Scheduler) matches(f spawn.Filter, r *task.Record) bool {
	if f.Status != "" && f.Status != r.Status() || f.AgentType != "" && f.AgentType != r.AgentType {
		return false
	}
	o := r.Origin(s.clock)
	return (f.Vehicle == "" || f.Vehicle == o.Vehicle || f.Vehicle == r.Constraints.NodeSelector[vehicleLabel]) &&
		!o.Time.Before(f.Since) && (f.Until.IsZero() || o.Time.Before(f.Until))
}

// weigh estimates the memory of decoded data, which compression hides from its stored size.
func weigh(v any) int {
	n := 16
	switch v := v.(type) {
	case string:
		n += len(v)
	case []any:
		for _, e := range v {
			n += weigh(e)
		}
	case spawn.Object:
		for k, e := range v {
			n += len(k) + weigh(e)
		}
	}
	return n
}

// Events returns the stream of events after a cursor, or from now on if the cursor is empty.
// The stream waits for more until ctx ends.
func (s *Scheduler) Events(ctx context.Context, cursor string) (iter.Seq2[spawn.Notice, error], error) {
	return s.events(ctx, cursor, func(r *task.Record, withInput bool) (spawn.Task, error) { return s.view(ctx, r, withInput) })
}

// Published is Scheduler.Events for readers who are not trusted with keys. It decrypts nothing, and
// reads no payload that is stored in more than maxSize bytes.
func (w Wired) Published(ctx context.Context, cursor string, maxSize int) (iter.Seq2[spawn.Notice, error], error) {
	s := w.s
	return s.events(ctx, cursor, func(r *task.Record, withInput bool) (t spawn.Task, err error) {
		secret := encrypted(r) || r.Input.KeyID != ""
		read := func(e *spawn.Event, size int, payload func(context.Context, *task.Record) (task.Payload, error)) spawn.Object {
			var o spawn.Object
			switch {
			case secret:
				e.Omitted = spawn.OmittedEncrypted
			case size > maxSize || s.cfg.Wiring.Builtins[r.AgentType] != nil: // the chunks of a roll-out
				e.Omitted = spawn.OmittedSize
			case err == nil:
				o, err = task.Object(payload(ctx, r))
			}
			return o
		}
		t = r.View(s.clock, nil, nil)
		first, last := &t.Events[0], &t.Events[len(t.Events)-1]
		if withInput {
			first.InputData = read(first, r.InputSize, s.store.Input)
		}
		if t.Status == spawn.Completed {
			last.Output = read(last, r.OutputSize, s.store.Output)
		} else if t.Status == spawn.Failed && secret && r.Steps[len(r.Steps)-1].Sealed.Data != nil {
			last.Omitted = spawn.OmittedEncrypted
		}
		return t, err
	})
}

type viewer func(r *task.Record, withInput bool) (spawn.Task, error)

func (s *Scheduler) events(ctx context.Context, cursor string, view viewer) (iter.Seq2[spawn.Notice, error], error) {
	var from uint64
	var seen int
	var err error
	if cursor == "" {
		if from, err = s.store.End(ctx); err != nil {
			return nil, refusal(err)
		}
	} else if _, err = fmt.Sscanf(cursor+"\n", "%d.%d\n", &from, &seen); err != nil && cursor != spawn.Oldest {
		return nil, &spawn.Error{Code: spawn.CodeInvalidRequest, Field: "after", Rule: "format", Message: "must be 0 or the id of an earlier event"}
	}
	return func(yield func(spawn.Notice, error) bool) {
		inGap := cursor == spawn.Oldest // whoever asks for what is kept has missed nothing
		for c, err := range s.store.Changes(ctx, from) {
			var events []spawn.Event
			if err == nil && c.Record != nil {
				events, err = news(c, view)
			}
			if err != nil {
				yield(spawn.Notice{}, refusal(err))
				return
			}
			if c.Record == nil {
				if seen = 0; !inGap && !yield(spawn.Notice{Event: spawn.Event{Type: spawn.EventGap, Time: s.clock.Now().Time()}}, nil) {
					return
				}
			}
			inGap = c.Record == nil
			for i, e := range events {
				if (c.Position != from || i >= seen) && !yield(spawn.Notice{Cursor: fmt.Sprintf("%d.%d", c.Position, i+1), Event: e}, nil) {
					return
				}
			}
		}
	}, nil
}

func news(c task.Change, view viewer) ([]spawn.Event, error) {
	if !c.Created && c.Record.Fresh == 0 {
		return nil, nil
	}
	t, err := view(c.Record, c.Created)
	if c.Created || err != nil {
		return t.Events, err
	}
	return t.Events[len(t.Events)-c.Record.Fresh:], nil
}
