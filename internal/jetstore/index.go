package jetstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"harnessgateway/internal/task"
)

// indexHeader repeats a version's summary, so that a start reads no bodies.
const indexHeader = "Harness-Index"

type summary struct {
	id       string
	phase    task.Phase
	priority int
	expires  bool
	first    uint64
	bytes    int64
	peer     string // "-" for none
}

const summaryFormat = "1 %d %d %t %d %d %s"

func summarize(r *task.Record, bytes int64) summary {
	return summary{phase: r.Phase(), priority: r.Urgency(), expires: r.Expires(), first: r.Seq, bytes: bytes, peer: cmp.Or(r.Peer(), "-")}
}

func (s summary) String() string {
	return fmt.Sprintf(summaryFormat, s.phase, s.priority, s.expires, s.first, s.bytes, s.peer)
}

// index knows every task that is not Done, and the sum of those that are.
type index struct {
	mu       sync.Mutex
	open     map[string]summary
	outgoing map[string]map[string]summary // by peer
	usage    task.Usage
}

func newIndex() index {
	return index{open: map[string]summary{}, outgoing: map[string]map[string]summary{}}
}

// move replaces a task's summary; a zero one stands for no task. It returns the bytes of all
// Done tasks.
func (x *index) move(id string, was, now summary) (history int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if known, ok := x.open[id]; ok {
		was = known
	}
	if was.phase != 0 {
		x.usage.Tasks[was.phase]--
		x.usage.Bytes[was.phase] -= was.bytes
	}
	delete(x.open, id)
	if delete(x.outgoing[was.peer], id); len(x.outgoing[was.peer]) == 0 {
		delete(x.outgoing, was.peer)
	}

	if now.id = id; now.phase == 0 {
		x.usage.Forgotten++
		return x.usage.Bytes[task.Done]
	}
	x.usage.Tasks[now.phase]++
	x.usage.Bytes[now.phase] += now.bytes
	if now.phase != task.Done {
		x.open[id] = now
	}
	if now.phase.Outgoing() {
		if x.outgoing[now.peer] == nil {
			x.outgoing[now.peer] = map[string]summary{}
		}
		x.outgoing[now.peer][id] = now
	}
	return x.usage.Bytes[task.Done]
}

func (x *index) isLocal(id string) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.open[id].phase == task.Local
}

func (x *index) waitingFor(peer string) (n int) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, s := range x.outgoing[peer] {
		if s.phase != task.Returning {
			n++
		}
	}
	return n
}

// list returns the matching summaries of a set, oldest first.
func (x *index) list(set func() map[string]summary, match func(summary) bool) (list []summary) {
	x.mu.Lock()
	for _, s := range set() {
		if match(s) {
			list = append(list, s)
		}
	}
	x.mu.Unlock()
	slices.SortFunc(list, func(a, b summary) int { return cmp.Compare(a.first, b.first) })
	return list
}

func (s *Store) readIndex(ctx context.Context) error {
	info, err := s.tasks.Info(ctx)
	if err != nil || info.State.Msgs == 0 {
		return err
	}
	last := map[string]summary{}
	for m, err := range s.follow(ctx, 1, true) {
		if err != nil {
			return err
		}
		if strings.HasPrefix(m.Subject(), taskSubjects) {
			var sum summary
			_, err := fmt.Sscanf(m.Headers().Get(indexHeader), summaryFormat, &sum.phase, &sum.priority, &sum.expires, &sum.first, &sum.bytes, &sum.peer)
			if err != nil || sum.phase < task.Local || sum.phase > task.Done {
				return fmt.Errorf("message %d of the task stream is not in format %d", m.seq, format)
			}
			sum.first = cmp.Or(sum.first, m.seq)
			last[m.Subject()[strings.LastIndexByte(m.Subject(), '.')+1:]] = sum
		}
		if m.pending == 0 {
			break
		}
	}
	for id, sum := range last {
		s.index.move(id, summary{}, sum)
	}
	return ctx.Err()
}

// Usage implements task.Store.
func (s *Store) Usage() task.Usage {
	s.index.mu.Lock()
	defer s.index.mu.Unlock()
	return s.index.usage
}
