// Package taskstore keeps the vehicle's tasks in a journal: a task's head and input are an item's
// base, and its state and output the patch. A waiting task costs one index entry in memory.
package taskstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"

	"harnessgateway/internal/codec"
	"harnessgateway/internal/journal"
	"harnessgateway/internal/keylock"
	"harnessgateway/internal/statedir"
	"harnessgateway/internal/task"
	"harnessgateway/spawn"
)

// Options bound a store.
type Options struct {
	// History is the room for Done tasks.
	History spawn.Size
	// Outbox is the room that the caller will give to tasks for the link. It only sizes segments.
	Outbox spawn.Size
	Log    *slog.Logger
}

// Store implements task.Store.
type Store struct {
	j       *journal.Journal
	lock    io.Closer
	opts    Options
	reserve int64

	tasks     keylock.Set
	trimming  sync.Mutex
	forgotten atomic.Uint64
	low       atomic.Bool
}

// Open takes the state folder for this process and reads the journal in it.
func Open(dir string, opts Options) (*Store, error) {
	lock, err := statedir.Lock(dir)
	if err != nil {
		return nil, err
	}
	smallest := opts.History
	if opts.Outbox > 0 {
		smallest = min(smallest, opts.Outbox)
	}
	segment := int64(min(max(smallest/32, 16*spawn.KiB, opts.Outbox/1024), 2*spawn.MiB))
	j, err := journal.Open(filepath.Join(dir, "journal"), journal.Options{SegmentSize: segment, Log: opts.Log})
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	s := &Store{j: j, lock: lock, opts: opts, reserve: segment + 64<<10}
	s.trim(int64(opts.History))
	s.forgotten.Store(0) // those were counted by the run that first forgot them
	return s, nil
}

// Close releases the folder.
func (s *Store) Close() error { return errors.Join(s.j.Close(), s.lock.Close()) }

// Health reports the disk's state.
func (s *Store) Health() journal.Health {
	h := s.j.Health()
	if h.Error == "" && s.low.Load() {
		if free, err := s.j.Free(); err == nil && free < s.reserve {
			h.Error = errDiskFull.Error()
		}
	}
	return h
}

func createOp(r *task.Record) (journal.Op, error) {
	head := r.Head
	head.Input.Data = nil
	meta, err := codec.Marshal(&stored{Head: &head, Steps: r.Steps})
	return journal.Create(tagOf(r), r.ID, string(r.Key), meta, r.Input.Data), err
}

// stored is a base record's metadata. A task may be born failed, which takes no patch.
type stored struct {
	*task.Head
	Steps []task.Step `cbor:"0,keyasint,omitempty"`
}

// Size returns about what a new task will take on disk, and never less.
func Size(r *task.Record) (int64, error) {
	op, err := createOp(r)
	return op.Size(), err
}

// Create implements task.Store.
func (s *Store) Create(ctx context.Context, r *task.Record) error {
	defer s.tasks.Lock(r.ID)()
	// An id that this node has just made cannot exist, and looking costs a pass over the index.
	if r.From != "" {
		if _, err := s.Get(ctx, r.ID); err == nil {
			return task.ErrExists
		} else if !errors.Is(err, task.ErrNotFound) {
			return err
		}
	}
	op, err := createOp(r)
	if err != nil {
		return err
	}
	if err := s.makeRoom(op.Size()); err != nil {
		return err
	}
	r.Seq, err = s.j.Commit(synced(r), op)
	return err
}

// synced lets a task for the link, which has far longer to wait anyway, spare the flash. A trigger's
// task does not wait, since it may tell of what is about to cut the power.
func synced(r *task.Record) journal.Durability {
	if r.To != "" && r.Priority() < task.Urgent && (r.Trigger == "" || r.Seq != 0) {
		return journal.Shared
	}
	return journal.Synced
}

var errDiskFull = errors.New("the disk of state_dir is full")

// makeRoom keeps a reserve free, because sending and finishing tasks, which is how room comes
// back, also needs to write.
func (s *Store) makeRoom(size int64) error {
	short := func() int64 {
		free, err := s.j.Free()
		if err != nil {
			return 0 // the write will tell
		}
		return size + s.reserve - free
	}
	if short() <= 0 {
		s.low.Store(false)
		return nil
	}
	_ = s.j.Reclaim() // if it fails, the disk is still full below
	// History gives way to a new task, but only where that is enough.
	if need, history := short(), s.j.Total(in(task.Done)).Bytes; need > 0 && history > need+s.reserve {
		s.trim(history - need - s.reserve)
		_ = s.j.Reclaim()
	}
	full := short() > 0
	if was := s.low.Swap(full); full && !was {
		s.opts.Log.Error("the disk of state_dir is full; new tasks are refused until there is room")
	}
	if full {
		return errDiskFull
	}
	return nil
}

// Update implements task.Store.
func (s *Store) Update(ctx context.Context, id string, change func(*task.Record) error) (*task.Record, error) {
	defer s.tasks.Lock(id)()
	r, err := s.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	before := *r
	r.Fresh = 0
	if err := change(r); err != nil {
		return r, err
	}

	state, output := r.State, r.Output.Data
	state.Output.Data = nil
	fresh := output != nil
	if !fresh && r.OutputSize > 0 { // a patch replaces the last one whole
		if output, err = s.j.PatchBulk(r.Seq); err != nil && !errors.Is(err, journal.ErrDamaged) {
			return nil, err
		}
	}
	meta, err := codec.Marshal(&state)
	if err != nil {
		return nil, err
	}
	ops := []journal.Op{journal.Patch(r.Seq, tagOf(r), meta, output)}
	if r.Dropped && !before.Dropped {
		head, err := codec.Marshal(&stored{Head: &r.Head})
		if err != nil {
			return nil, err
		}
		ops = append(ops, journal.Rebase(r.Seq, tagOf(r), head))
	}
	durability := journal.Lazy // if a power cut takes the change, it is simply made again
	switch final := r.Status().Final() && !before.Status().Final(); {
	case r.Withdrawn != before.Withdrawn || final && r.Dropped != before.Dropped:
		durability = journal.Synced // new tasks wait for its room, so none would come to share
	case final || fresh || r.To != "" && r.Fixed != nil && before.Fixed == nil:
		durability = synced(r)
	}
	if _, err := s.j.Commit(durability, ops...); err != nil {
		return nil, err
	}
	if r.Phase() == task.Done {
		s.trim(int64(s.opts.History))
	}
	return r, nil
}

// trim forgets the oldest Done tasks. The last one stays whatever its size, to be seen at all.
func (s *Store) trim(room int64) {
	s.trimming.Lock()
	defer s.trimming.Unlock()
	done := s.j.Total(in(task.Done))
	if done.Bytes <= room {
		return
	}
	// Some way below the bound, so that the pass over a backlog is not made for each task.
	room -= room / 32
	// A task that waited for days is the oldest as it finishes, and must stay to be seen. So those
	// written lately are spared, for as long as others can go.
	end, anyLocal := s.j.End(), s.Total(task.Local).Items > 0
	for _, lately := range []int64{room / 2, room / 64, 0} {
		for it := range s.j.Oldest(in(task.Done), func(it journal.Item) bool { return it.Written < end-lately }) {
			if done.Bytes <= room || done.Items == 1 {
				return
			}
			if anyLocal && s.awaited(it.Ord) {
				continue
			}
			s.j.Forget(it.Ord)
			s.forgotten.Add(1)
			done.Bytes, done.Items = done.Bytes-it.Size, done.Items-1
		}
	}
}

// Forget implements task.Store.
func (s *Store) Forget(ctx context.Context, id string) error {
	defer s.tasks.Lock(id)()
	r, err := s.Get(ctx, id)
	if err == nil && r.Phase() == task.Done {
		s.j.Forget(r.Seq)
	}
	return err
}

// awaited reports whether a task's parent runs here, and may yet read its result.
func (s *Store) awaited(ord uint64) bool {
	r, err := s.load(ord)
	if err != nil || r.Lineage.Parent == "" {
		return false
	}
	parent, err := s.Get(context.Background(), r.Lineage.Parent)
	return err == nil && parent.Phase() == task.Local
}

func (s *Store) load(ord uint64) (*task.Record, error) {
	head, state, err := s.j.Meta(ord)
	if errors.Is(err, journal.ErrGone) {
		return nil, task.ErrNotFound
	} else if err != nil {
		return nil, err
	}
	return decode(ord, head, state)
}

func decode(ord uint64, head, state []byte) (*task.Record, error) {
	r := &task.Record{Seq: ord}
	base := stored{Head: &r.Head}
	err := codec.Unmarshal(head, &base)
	if state == nil {
		r.Steps, r.Fresh = base.Steps, len(base.Steps)
	} else if err == nil {
		err = codec.Unmarshal(state, &r.State)
	}
	if err != nil {
		return nil, fmt.Errorf("journal item %d: %w", ord, err)
	}
	return r, nil
}

func (s *Store) named(name string, match func(*task.Record) bool) (*task.Record, error) {
	for it := range s.j.Named(name) {
		if it.Tag == noteTag {
			continue
		}
		r, err := s.load(it.Ord)
		if err == nil && match(r) || err != nil && !errors.Is(err, task.ErrNotFound) {
			return r, err
		}
	}
	return nil, task.ErrNotFound
}

// Get implements task.Store.
func (s *Store) Get(_ context.Context, id string) (*task.Record, error) {
	return s.named(id, func(r *task.Record) bool { return r.ID == id })
}

// ByKey implements task.Store.
func (s *Store) ByKey(_ context.Context, key []byte) (*task.Record, error) {
	return s.named(string(key), func(r *task.Record) bool { return string(r.Key) == string(key) })
}

// Input implements task.Store.
func (s *Store) Input(_ context.Context, r *task.Record) (task.Payload, error) {
	return payload(r.Input, r.Seq, s.j.BaseBulk)
}

// Output implements task.Store.
func (s *Store) Output(_ context.Context, r *task.Record) (task.Payload, error) {
	return payload(r.Output, r.Seq, s.j.PatchBulk)
}

func payload(p task.Payload, ord uint64, read func(uint64) ([]byte, error)) (_ task.Payload, err error) {
	p.Data, err = read(ord)
	if errors.Is(err, journal.ErrDamaged) || errors.Is(err, journal.ErrGone) || err == nil && len(p.Data) == 0 {
		err = task.ErrNoPayload
	}
	return p, err
}
