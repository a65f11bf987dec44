package jetstore

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"harnessgateway/internal/task"
)

// records reads the listed tasks that are still as wanted.
func (s *Store) records(ctx context.Context, list []summary, wanted func(*task.Record) bool) iter.Seq2[*task.Record, error] {
	return func(yield func(*task.Record, error) bool) {
		for _, sum := range list {
			r, err := s.Get(ctx, sum.id)
			if errors.Is(err, task.ErrNotFound) || err == nil && !wanted(r) {
				continue
			}
			if !yield(r, err) {
				return
			}
		}
	}
}

func (s *Store) open() map[string]summary { return s.index.open }

// Local implements task.Store.
func (s *Store) Local(ctx context.Context) iter.Seq2[*task.Record, error] {
	list := s.index.list(s.open, func(sum summary) bool { return sum.phase == task.Local })
	return s.records(ctx, list, func(r *task.Record) bool { return r.Phase() == task.Local })
}

// Away yields the tasks that a vehicle has receipted and not yet answered.
func (s *Store) Away(ctx context.Context, peer string) iter.Seq2[*task.Record, error] {
	list := s.index.list(s.open, func(sum summary) bool { return sum.phase == task.Away && sum.peer == peer })
	return s.records(ctx, list, func(r *task.Record) bool { return r.Phase() == task.Away })
}

// Expiring implements task.Store.
func (s *Store) Expiring(ctx context.Context) iter.Seq2[*task.Record, error] {
	return s.records(ctx, s.index.list(s.open, func(sum summary) bool { return sum.expires }), (*task.Record).Expires)
}

// Outgoing implements task.Store.
func (s *Store) Outgoing(ctx context.Context, peer string, skip func(seq uint64, priority int) bool) iter.Seq2[*task.Record, error] {
	list := s.index.list(func() map[string]summary { return s.index.outgoing[peer] }, func(sum summary) bool { return !skip(sum.first, sum.priority) })
	slices.SortStableFunc(list, func(a, b summary) int { return cmp.Compare(b.priority, a.priority) })
	return s.records(ctx, list, func(r *task.Record) bool { return r.Phase().Outgoing() })
}

// Newest implements task.Store. A stream can be read only forwards, so it goes back a window at a
// time, and widens the window over the holes that retention leaves.
func (s *Store) Newest(ctx context.Context, before uint64) iter.Seq2[*task.Record, error] {
	const usual = 256
	return func(yield func(*task.Record, error) bool) {
		first, last, err := s.bounds(ctx)
		if err != nil {
			yield(nil, err)
			return
		}
		for end, width := min(before, last+1), uint64(usual); end > max(first, 1); {
			start := end - min(width, end-max(first, 1))
			created, err := s.createdIn(ctx, start, end)
			if err != nil {
				yield(nil, err)
				return
			}
			slices.Reverse(created)
			for r, err := range s.records(ctx, created, func(*task.Record) bool { return true }) {
				if !yield(r, err) {
					return
				}
			}
			if end, width = start, width*2; len(created) > 0 {
				width = usual
			}
		}
	}
}

// bounds asks through a handle of its own, because Info is not safe beside other calls.
func (s *Store) bounds(ctx context.Context) (first, last uint64, err error) {
	stream, err := s.js.Stream(ctx, s.tasks.CachedInfo().Config.Name)
	if err != nil {
		return 0, 0, err
	}
	state := stream.CachedInfo().State
	return state.FirstSeq, state.LastSeq, nil
}

// from yields the versions from a sequence on, up to the present end.
func (s *Store) from(ctx context.Context, seq uint64) iter.Seq2[*version, error] {
	return func(yield func(*version, error) bool) {
		for {
			v, err := parseMsg(s.tasks.GetMsg(ctx, seq, jetstream.WithGetMsgSubject(taskSubjects+">")))
			if errors.Is(err, task.ErrNotFound) || !yield(v, err) || err != nil {
				return
			}
			seq = v.seq + 1
		}
	}
}

func (s *Store) createdIn(ctx context.Context, start, end uint64) (created []summary, err error) {
	for v, err := range s.from(ctx, start) {
		if err != nil || v.seq >= end {
			return created, err
		}
		if v.First == v.seq {
			created = append(created, summary{id: v.Head.ID})
		}
	}
	return created, nil
}

type message struct {
	jetstream.Msg
	seq, pending uint64
}

// follow yields the stream's messages from a sequence on, and waits for more until ctx ends.
func (s *Store) follow(ctx context.Context, seq uint64, headersOnly bool) iter.Seq2[message, error] {
	return func(yield func(message, error) bool) {
		consumer, err := s.tasks.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{
			DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: seq, HeadersOnly: headersOnly, InactiveThreshold: patience,
		})
		var messages jetstream.MessagesContext
		if err == nil {
			messages, err = consumer.Messages(jetstream.PullMaxBytes(4 << 20))
		}
		if err != nil {
			yield(message{}, err)
			return
		}
		defer messages.Stop()
		for {
			m, err := messages.Next(jetstream.NextContext(ctx))
			var meta *jetstream.MsgMetadata
			if err == nil {
				meta, err = m.Metadata()
			}
			if err != nil {
				if ctx.Err() == nil {
					yield(message{}, err)
				}
				return
			}
			if !yield(message{m, meta.Sequence.Stream, meta.NumPending}, nil) {
				return
			}
		}
	}
}

// End implements task.Store.
func (s *Store) End(ctx context.Context) (uint64, error) {
	_, last, err := s.bounds(ctx)
	return last + 1, err
}

// Changes implements task.Store.
func (s *Store) Changes(ctx context.Context, from uint64) iter.Seq2[task.Change, error] {
	return func(yield func(task.Change, error) bool) {
		next := max(from, 1)
		if end, err := s.End(ctx); err != nil || from > end { // a position from before a wipe
			if next = 1; !yield(task.Change{}, err) || err != nil {
				return
			}
		}
		for m, err := range s.follow(ctx, next, false) {
			if err == nil && m.seq > next && !yield(task.Change{Position: m.seq}, nil) {
				return
			}
			if next = m.seq + 1; err == nil && !strings.HasPrefix(m.Subject(), taskSubjects) {
				continue
			}
			var v *version
			if err == nil {
				v, err = parse(m.seq, m.Data())
			}
			if err != nil {
				yield(task.Change{}, err)
				return
			}
			if !yield(task.Change{Position: m.seq, Record: v.record(), Created: v.First == v.seq}, nil) {
				return
			}
		}
	}
}
