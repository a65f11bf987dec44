package journal

import (
	"cmp"
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

type uint48 [3]uint16

func to48[T int64 | uint64](v T) uint48 { return uint48{uint16(v), uint16(v >> 16), uint16(v >> 32)} }

func (u uint48) get() int64 { return int64(u[0]) | int64(u[1])<<16 | int64(u[2])<<32 }

// The two records of an item.
const (
	base = iota
	patch
)

// entry is all the memory that an item costs: 32 bytes.
type entry struct {
	ord48 uint48
	tag   Tag // 0 once the item is gone
	names [2]uint16
	pos   [2]uint48
	size  [2]uint32 // 0 for no record
}

func (e *entry) ord() uint64 { return uint64(e.ord48.get()) }

func (e *entry) item() Item {
	return Item{Ord: e.ord(), Tag: e.tag, Size: int64(e.size[base]) + int64(e.size[patch]), Written: e.written()}
}

func (e *entry) written() int64 { return max(e.pos[base].get(), e.pos[patch].get()) }

// index holds the entries in order of their ordinals. It lies outside the Go heap, where the
// collector's headroom would double its cost.
type index struct {
	entries []entry
	gone    int
	mem     []byte
}

// reserve makes room for n more entries.
func (x *index) reserve(n int) error {
	if len(x.entries)+n <= cap(x.entries) {
		return nil
	}
	want := max(2*(len(x.entries)+n), 4096)
	mem, err := unix.Mmap(-1, 0, want*int(unsafe.Sizeof(entry{})), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return fmt.Errorf("no memory for the journal's index: %w", err)
	}
	entries := unsafe.Slice((*entry)(unsafe.Pointer(&mem[0])), want)
	entries = entries[:copy(entries, x.entries)]
	x.release()
	x.entries, x.mem = entries, mem
	return nil
}

// shrink gives back the pages of entries that are no longer there.
func (x *index) shrink() error {
	x.entries = slices.Clip(x.entries)
	return x.reserve(1)
}

func (x *index) release() {
	if x.mem != nil {
		_ = unix.Munmap(x.mem) // fails only for a range that is not mapped
	}
	x.entries, x.mem = nil, nil
}

// search returns where the ordinal is, or would be.
func (x *index) search(ord uint64) (int, bool) {
	return slices.BinarySearchFunc(x.entries, ord, func(e entry, ord uint64) int { return cmp.Compare(e.ord(), ord) })
}

// find returns a live entry or nil.
func (x *index) find(ord uint64) *entry {
	if i, ok := x.search(ord); ok && x.entries[i].tag != 0 {
		return &x.entries[i]
	}
	return nil
}

// sweep closes the holes that gone entries leave, once they are worth the pass.
func (x *index) sweep() {
	if x.gone > len(x.entries)/8 {
		x.entries = slices.DeleteFunc(x.entries, func(e entry) bool { return e.tag == 0 })
		x.gone = 0
	}
}
