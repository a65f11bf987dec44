// Package capture keeps raw bus traffic in a ring, packs a window of it into a task's input, and
// writes a task's captures in the formats of other tools. docs/captures.md specifies the packed form.
package capture

import (
	"encoding/binary"
	"slices"
	"time"

	"harnessgateway/can"
)

// Bounds of a ring. The largest leaves room in a request even for frames that do not compress.
const (
	MinSize     = 4 << 10
	DefaultSize = 8 << 20
	MaxSize     = 10 << 20
	maxBuses    = 255
)

// Ring holds the frames of the last so much frame time, or as many of the newest as fit. It grows
// as needed, and then allocates no more. It is not safe for concurrent use.
type Ring struct {
	keep  int64 // all times are in microseconds
	limit int

	buses      []string
	records    []byte
	base, last int64 // the first record's delta counts from base
	cut        int64 // the time of the newest record that was dropped while still wanted
	hasCut     bool
	written    int64
}

// NewRing returns a ring of up to limit bytes.
func NewRing(keep time.Duration, limit int) *Ring {
	return &Ring{keep: keep.Microseconds() + 1, limit: limit}
}

// Capacity returns the bytes that the ring is sure to hold. The rest is what it frees at a time.
func (r *Ring) Capacity() int { return r.limit - r.limit/16 - 2*maxRecord }

// Written counts the bytes ever added.
func (r *Ring) Written() int64 { return r.written }

// Add appends a frame. Times never go back.
func (r *Ring) Add(at time.Duration, bus string, f *can.Frame) {
	i := slices.Index(r.buses, bus)
	if i < 0 && len(r.buses) == maxBuses {
		r.Lose(at, 1)
		return
	} else if i < 0 {
		i, r.buses = len(r.buses), append(r.buses, bus)
	}
	r.append(at, byte(i), byte(f.Flags), f.Len, f.ID, f.Payload())
}

// Omit notes a frame that was left out on purpose.
func (r *Ring) Omit(at time.Duration) { r.append(at, 0, omitted, 0, 1, nil) }

// Lose notes frames that never arrived.
func (r *Ring) Lose(at time.Duration, n uint32) { r.append(at, 0, lost, 0, n, nil) }

func (r *Ring) append(at time.Duration, bus, flags, length byte, id uint32, data []byte) {
	now := at.Microseconds()
	if r.written == 0 {
		r.base, r.last = now, now
	}
	if cap(r.records)-len(r.records) < maxRecord {
		r.makeRoom(now)
	}
	size := len(r.records)
	b := binary.AppendUvarint(r.records, uint64(now-r.last))
	b = binary.AppendUvarint(append(b, bus, flags, length), uint64(id))
	b = append(b, data...)
	r.records, r.last = b, now
	r.written += int64(len(r.records) - size)
}

func (r *Ring) makeRoom(now int64) {
	rest, room := r.records, cap(r.records)
	for len(rest) > 0 {
		rec, after, _ := next(rest)
		at := r.base + int64(rec.delta)
		if at >= now-r.keep {
			if len(rest) <= r.limit-r.limit/16 {
				break
			}
			r.cut, r.hasCut = at, true
		}
		r.base, rest = at, after
	}
	if room < r.limit && len(rest) >= room-room/4 {
		r.records = make([]byte, 0, min(max(2*room, MinSize), r.limit))
	}
	r.records = append(r.records[:0], rest...)
}

// Window is a copy of part of a ring.
type Window struct {
	buses   []string
	records []byte
	base    int64 // from the origin
	// Cut is set if the ring was too small for the window.
	Cut bool
	// Lost counts the frames that did not reach the ring, and Omitted those left out on purpose.
	Lost, Omitted int64
}

// Window returns the frames from origin-before up to now.
func (r *Ring) Window(origin, before time.Duration) *Window {
	from := origin.Microseconds() - before.Microseconds()
	rest, base := r.records, r.base
	for len(rest) > 0 {
		rec, after, _ := next(rest)
		if base+int64(rec.delta) >= from {
			break
		}
		base, rest = base+int64(rec.delta), after
	}
	w := &Window{buses: slices.Clone(r.buses), records: slices.Clone(rest), base: base - origin.Microseconds(), Cut: r.hasCut && r.cut >= from}
	for len(rest) > 0 {
		var rec record
		switch rec, rest, _ = next(rest); rec.flags {
		case lost:
			w.Lost += int64(rec.id)
		case omitted:
			w.Omitted += int64(rec.id)
		}
	}
	return w
}

// Size returns the bytes that the window took in its ring. A nil Window has none.
func (w *Window) Size() int {
	if w == nil {
		return 0
	}
	return len(w.records)
}
