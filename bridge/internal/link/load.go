package link

import (
	"errors"

	"github.com/fxamacker/cbor/v2"
	"golang.org/x/sync/errgroup"

	"harnessgateway/bridge/internal/wire"
	"harnessgateway/internal/task"
	"harnessgateway/spawn"
)

// entry is a task or a result, ready to go.
type entry struct {
	*task.Record
	encoded cbor.RawMessage
}

func message(entries ...entry) (m wire.Message) {
	for _, en := range entries {
		if en.To != "" {
			m.Tasks = append(m.Tasks, en.encoded)
		} else {
			m.Results = append(m.Results, en.encoded)
		}
	}
	return m
}

// load prepares the records side by side, so that their writes share a sync.
func (p *peer) load(records []*task.Record) (entries []entry, err error) {
	all := make([]entry, len(records))
	var g errgroup.Group
	for i, r := range records {
		g.Go(func() (err error) {
			if r.To != "" {
				all[i], err = p.loadTask(r)
			} else {
				all[i], err = p.loadResult(r)
			}
			return err
		})
	}
	if err := g.Wait(); err != nil {
		return nil, err
	}
	for _, en := range all {
		if en.Record != nil {
			entries = append(entries, en)
		}
	}
	return entries, nil
}

// loadTask records that the task may reach the peer before it can.
func (p *peer) loadTask(r *task.Record) (entry, error) {
	e := p.end
	var input task.Payload
	r, err := e.cfg.Store.Update(e.ctx, r.ID, func(r *task.Record) (err error) {
		if r.Phase() != task.Waiting {
			return task.ErrUnchanged
		}
		if r.Expire(e.cfg.Clock) == nil {
			return nil
		}
		switch input, err = e.cfg.Store.Input(e.ctx, r); {
		case errors.Is(err, task.ErrNoPayload):
			input = task.Payload{}
			return r.Withdraw(e.cfg.Clock, spawn.CodeDamaged)
		case err != nil:
			return err
		case r.Fixed != nil:
			return task.ErrUnchanged
		}
		r.Fix(e.cfg.Clock)
		return nil
	})
	switch {
	case errors.Is(err, task.ErrNotFound):
		return entry{}, nil
	case err != nil && !errors.Is(err, task.ErrUnchanged):
		return entry{}, err
	case !r.Phase().Outgoing():
		return entry{}, nil
	}
	return entry{r, wire.EncodeTask(e.cfg.Clock, r, input)}, nil
}

func (p *peer) loadResult(r *task.Record) (_ entry, err error) {
	e := p.end
	result := wire.Result{ID: r.ID, Steps: r.Steps, Retries: r.Retries}
	if r.Status() == spawn.Completed {
		result.Output, err = e.cfg.Store.Output(e.ctx, r)
	}
	if errors.Is(err, task.ErrNoPayload) {
		result.Steps, result.Output = []task.Step{task.Failure(e.cfg.Clock, spawn.CodeDamaged, "its stored output can no longer be read")}, task.Payload{}
	} else if err != nil {
		return entry{}, err
	}
	return entry{r, result.Encode()}, nil
}
