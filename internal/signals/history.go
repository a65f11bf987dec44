package signals

import (
	"sort"
	"time"
)

// ring is a queue that grows on demand, so that a slow signal costs little memory.
type ring[T any] struct {
	items   []T
	head, n int
}

func (r *ring[T]) at(i int) *T {
	if i += r.head; i >= len(r.items) {
		i -= len(r.items)
	}
	return &r.items[i]
}

// push appends an item to a ring that holds fewer than limit.
func (r *ring[T]) push(item T, limit int) {
	if r.n == len(r.items) {
		grown := make([]T, min(max(2*r.n, 16), limit))
		copy(grown[copy(grown, r.items[r.head:]):], r.items[:r.head])
		r.items, r.head = grown, 0
	}
	r.n++
	*r.at(r.n - 1) = item
}

func (r *ring[T]) pop() {
	if r.n, r.head = r.n-1, r.head+1; r.head == len(r.items) {
		r.head = 0
	}
}

type sample struct {
	at    time.Duration
	value float64
}

// history holds the samples of the last keep, or as many of the newest as limit allows.
type history struct {
	ring[sample]
	keep  time.Duration
	limit int
	cut   time.Duration // the time of the newest sample that was dropped while still wanted
}

func (h *history) add(s sample) {
	for h.n > 0 && h.at(0).at < s.at-h.keep {
		h.pop()
	}
	if h.n == h.limit {
		h.cut = h.at(0).at
		h.pop()
	}
	h.push(s, h.limit)
}

// History returns a recorded signal's samples from origin-before up to now, in milliseconds from
// origin. It is complete unless the bound on history cost some of them.
func (t *Table) History(id ID, origin, before time.Duration) (ms []int64, values []float64, complete bool) {
	h, from := t.slots[id].history, origin-before
	first := sort.Search(h.n, func(i int) bool { return h.at(i).at >= from })
	ms, values = make([]int64, h.n-first), make([]float64, h.n-first)
	for i := range ms {
		s := h.at(first + i)
		ms[i], values[i] = (s.at - origin).Round(time.Millisecond).Milliseconds(), s.value
	}
	return ms, values, h.cut < from
}
