package jetstore

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"harnessgateway/internal/task"
)

// retain keeps the Done tasks within their room. The stream has no limits of its own, because
// they would also take the results that a parked vehicle has yet to fetch.
func (s *Store) retain(ctx context.Context) {
	for {
		if err := s.trim(ctx); err != nil && ctx.Err() == nil {
			s.opts.Log.Warn("cannot forget old tasks", "error", err)
		}
		// A pass walks over the old unsettled tasks too, so it is not made for each new one.
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
		select {
		case <-s.crowded:
		case <-ctx.Done():
			return
		}
	}
}

func (s *Store) trim(ctx context.Context) error {
	room := int64(s.opts.History)
	over := func() bool {
		u := s.Usage()
		return u.Bytes[task.Done] > room && u.Tasks[task.Done] > 1
	}
	if !over() {
		return nil
	}
	room -= room / 32
	for v, err := range s.from(ctx, 1) {
		// In the order of finishing: a result that a parked vehicle has just fetched is news.
		if err == nil && v.record().Phase() == task.Done {
			err = s.forget(ctx, v.Head.ID)
		}
		if err != nil || !over() {
			return err
		}
	}
	return nil
}

// Forget implements task.Store.
func (s *Store) Forget(ctx context.Context, id string) error { return s.forget(ctx, id) }

// forget removes a Done task, what it refers to first, so that a crash leaves nothing orphaned.
func (s *Store) forget(ctx context.Context, id string) error {
	defer s.locks.Lock(id)()
	v, err := s.last(ctx, id)
	if errors.Is(err, task.ErrNotFound) {
		return nil
	} else if err != nil || v.record().Phase() != task.Done {
		return err
	}
	if s.index.isLocal(v.Head.Lineage.Parent) { // which may yet read the result
		return nil
	}
	for name, size := range map[string]int{inputName(id): v.Head.InputSize, v.OutputObject: v.State.OutputSize} {
		if size <= maxInline {
			continue
		}
		if err := s.payloads.Delete(ctx, name); err != nil && !errors.Is(err, jetstream.ErrObjectNotFound) {
			return err
		}
	}
	if v.Head.Key != nil {
		if err := s.tasks.Purge(ctx, jetstream.WithPurgeSubject(keySubject(v.Head.Key))); err != nil {
			return err
		}
	}
	if err := s.tasks.Purge(ctx, jetstream.WithPurgeSubject(subjectOf(id))); err != nil {
		return err
	}
	s.index.move(id, v.summary(), summary{})
	return nil
}
