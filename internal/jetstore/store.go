// Package jetstore keeps the cloud's state in NATS JetStream: tasks, the pieces of large uploads,
// and the roster of vehicles. docs/storage.md has the layout.
//
// Each version of a task is one message on the task's subject, written only if the one before is
// still the last. The stream is therefore also the event log. What is in memory is an index of the
// unsettled tasks, rebuilt from the stream at each start.
package jetstore

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"harnessgateway/internal/codec"
	"harnessgateway/internal/keylock"
	"harnessgateway/internal/task"
	"harnessgateway/spawn"
)

const (
	format       = 1
	taskSubjects = "harness.task."
	keySubjects  = "harness.key."
	// maxInline keeps a message well below JetStream's usual limit of 1 MiB.
	maxInline = 128 << 10
	patience  = 30 * time.Second
)

// Options bound a store.
type Options struct {
	History    spawn.Size // the room for Done tasks
	MaxWaiting int        // tasks for one vehicle that it has not receipted
	Log        *slog.Logger
}

// Store implements task.Store, task.Pieces and bridge.Roster.
type Store struct {
	js       jetstream.JetStream
	tasks    jetstream.Stream
	pieces   jetstream.Stream
	payloads jetstream.ObjectStore
	vehicles jetstream.KeyValue
	opts     Options
	state    uint32

	locks   keylock.Set
	index   index
	crowded chan struct{}
	stop    context.CancelFunc
	work    sync.WaitGroup
}

// Open creates the streams that are not there yet, and reads the index.
func Open(ctx context.Context, nc *nats.Conn, opts Options) (s *Store, err error) {
	s = &Store{opts: opts, index: newIndex(), crowded: make(chan struct{}, 1)}
	if s.js, err = jetstream.New(nc, jetstream.WithDefaultTimeout(patience)); err != nil {
		return nil, err
	}
	if s.tasks, err = s.stream(ctx, jetstream.StreamConfig{Name: "HARNESS_TASKS", Subjects: []string{taskSubjects + ">", keySubjects + ">"}}); err != nil {
		return nil, err
	}
	s.state = uint32(s.tasks.CachedInfo().Created.UnixMilli()) | 1
	if s.pieces, err = s.stream(ctx, piecesStream); err != nil {
		return nil, err
	}
	if s.payloads, err = s.js.ObjectStore(ctx, "HARNESS_PAYLOADS"); errors.Is(err, jetstream.ErrBucketNotFound) {
		s.payloads, err = s.js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "HARNESS_PAYLOADS"})
	}
	if err != nil {
		return nil, err
	}
	if s.vehicles, err = s.js.KeyValue(ctx, "HARNESS_VEHICLES"); errors.Is(err, jetstream.ErrBucketNotFound) {
		s.vehicles, err = s.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "HARNESS_VEHICLES"})
	}
	if err != nil {
		return nil, err
	}
	if err := s.readIndex(ctx); err != nil {
		return nil, err
	}
	ctx, s.stop = context.WithCancel(context.Background())
	s.work.Go(func() { s.retain(ctx) })
	return s, nil
}

// stream leaves an existing stream as its operator has set it up.
func (s *Store) stream(ctx context.Context, cfg jetstream.StreamConfig) (jetstream.Stream, error) {
	stream, err := s.js.Stream(ctx, cfg.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return s.js.CreateStream(ctx, cfg)
	}
	return stream, err
}

// Close stops the store's own work. The connection is the caller's.
func (s *Store) Close() {
	s.stop()
	s.work.Wait()
}

// version is one message of a task. A payload is stored once: in the first version that has it,
// or in the object store if it is large.
type version struct {
	Format   int        `cbor:"0,keyasint"`
	Head     task.Head  `cbor:"1,keyasint"`
	State    task.State `cbor:"2,keyasint"`
	First    uint64     `cbor:"3,keyasint,omitempty"` // the first version's sequence; 0 in that one
	OutputAt uint64     `cbor:"4,keyasint,omitempty"` // likewise, for the version that has the output
	Bytes    int64      `cbor:"5,keyasint,omitempty"` // of the versions before, and the objects
	// OutputObject names a large output. Each checkpoint has its own, so that a crash mixes none up.
	OutputObject string `cbor:"6,keyasint,omitempty"`

	seq  uint64
	size int64
}

func subjectOf(id string) string {
	node, _ := spawn.NodeOf(id)
	return taskSubjects + node + "." + id
}

func parse(seq uint64, data []byte) (*version, error) {
	v := &version{seq: seq, size: int64(len(data))}
	if err := codec.Unmarshal(data, v); err != nil || v.Format != format {
		return nil, errors.Join(fmt.Errorf("message %d of the task stream is not in format %d", seq, format), err)
	}
	if v.First == 0 {
		v.First = seq
	}
	if v.OutputAt == 0 && v.State.OutputSize > 0 {
		v.OutputAt = seq
	}
	return v, nil
}

func (v *version) record() *task.Record {
	r := &task.Record{Head: v.Head, State: v.State, Seq: v.First}
	r.Input.Data, r.Output.Data = nil, nil
	return r
}

func parseMsg(m *jetstream.RawStreamMsg, err error) (*version, error) {
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, task.ErrNotFound
	} else if err != nil {
		return nil, err
	}
	return parse(m.Sequence, m.Data)
}

func (s *Store) last(ctx context.Context, id string) (*version, error) {
	return parseMsg(s.tasks.GetLastMsgForSubject(ctx, subjectOf(id)))
}

func (v *version) summary() summary { return summarize(v.record(), v.Bytes+v.size) }

// write appends a version if the one before, or with nil none, is still the task's last.
func (s *Store) write(ctx context.Context, v, before *version) (uint64, error) {
	var after uint64
	var was summary
	var superseded string
	if v.Format = format; before != nil {
		after, was = before.seq, before.summary()
		v.First, v.Bytes = before.First, was.bytes
		if v.State.Output.Data == nil && v.State.OutputSize > 0 {
			v.OutputAt, v.OutputObject = before.OutputAt, before.OutputObject
		} else if superseded = before.OutputObject; superseded != "" {
			v.Bytes -= int64(before.State.OutputSize)
		}
	}
	if len(v.State.Output.Data) > maxInline {
		v.OutputObject = fmt.Sprintf("%s.output.%d", v.Head.ID, after)
	}
	for name, p := range map[string]*task.Payload{inputName(v.Head.ID): &v.Head.Input, v.OutputObject: &v.State.Output} {
		if len(p.Data) > maxInline {
			if _, err := s.payloads.PutBytes(ctx, name, p.Data); err != nil {
				return 0, err
			}
			v.Bytes, p.Data = v.Bytes+int64(len(p.Data)), nil
		}
	}
	data, err := codec.Marshal(v)
	if err != nil {
		return 0, err
	}
	v.size = int64(len(data))
	sum := v.summary()
	msg := &nats.Msg{Subject: subjectOf(v.Head.ID), Data: data, Header: nats.Header{indexHeader: {sum.String()}}}
	ack, err := s.js.PublishMsg(ctx, msg, jetstream.WithExpectLastSequencePerSubject(after))
	if e, ok := errors.AsType[*jetstream.APIError](err); ok && e.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence && before == nil {
		return 0, task.ErrExists
	} else if err != nil {
		// The write may have happened with only its answer lost.
		m, readErr := s.tasks.GetLastMsgForSubject(context.WithoutCancel(ctx), msg.Subject)
		if readErr != nil || !bytes.Equal(m.Data, data) {
			return 0, fmt.Errorf("JetStream: %w", err)
		}
		ack = &jetstream.PubAck{Sequence: m.Sequence}
	}
	if superseded != "" {
		_ = s.payloads.Delete(ctx, superseded) // a failure only wastes its room
	}
	if after == 0 {
		sum.first = ack.Sequence
	}
	if s.index.move(v.Head.ID, was, sum) > int64(s.opts.History) {
		select {
		case s.crowded <- struct{}{}:
		default:
		}
	}
	return ack.Sequence, nil
}

func inputName(id string) string { return id + ".input" }

func keySubject(key []byte) string { return keySubjects + hex.EncodeToString(key) }

// Create implements task.Store.
func (s *Store) Create(ctx context.Context, r *task.Record) (err error) {
	if r.To != "" && s.index.waitingFor(r.To) >= s.opts.MaxWaiting {
		return &spawn.Error{Code: spawn.CodeQueueFull, Rule: "limit", Message: fmt.Sprintf("%d tasks wait for %s already", s.opts.MaxWaiting, r.To)}
	}
	defer s.locks.Lock(r.ID)()
	// The key comes first: one that leads nowhere counts as unused.
	if r.Key != nil {
		if _, err := s.js.Publish(ctx, keySubject(r.Key), []byte(r.ID)); err != nil {
			return fmt.Errorf("JetStream: %w", err)
		}
	}
	r.Seq, err = s.write(ctx, &version{Head: r.Head, State: r.State}, nil)
	return err
}

// Update implements task.Store.
func (s *Store) Update(ctx context.Context, id string, change func(*task.Record) error) (*task.Record, error) {
	defer s.locks.Lock(id)()
	v, err := s.last(ctx, id)
	if err != nil {
		return nil, err
	}
	r := v.record()
	r.Fresh = 0
	if err := change(r); err != nil {
		return r, err
	}
	_, err = s.write(ctx, &version{Head: r.Head, State: r.State}, v)
	return r, err
}

// Get implements task.Store.
func (s *Store) Get(ctx context.Context, id string) (*task.Record, error) {
	v, err := s.last(ctx, id)
	if err != nil {
		return nil, err
	}
	return v.record(), nil
}

// ByKey implements task.Store.
func (s *Store) ByKey(ctx context.Context, key []byte) (*task.Record, error) {
	m, err := s.tasks.GetLastMsgForSubject(ctx, keySubject(key))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, task.ErrNotFound
	} else if err != nil {
		return nil, err
	}
	return s.Get(ctx, string(m.Data))
}

// Input implements task.Store.
func (s *Store) Input(ctx context.Context, r *task.Record) (task.Payload, error) {
	v, err := parseMsg(s.tasks.GetMsg(ctx, r.Seq))
	if err != nil {
		return task.Payload{}, noPayload(err)
	}
	return s.payload(ctx, v.Head.Input, inputName(r.ID))
}

// Output implements task.Store.
func (s *Store) Output(ctx context.Context, r *task.Record) (task.Payload, error) {
	v, err := s.last(ctx, r.ID)
	if err == nil && v.OutputAt == 0 {
		err = task.ErrNotFound
	} else if err == nil && v.OutputAt != v.seq {
		v, err = parseMsg(s.tasks.GetMsg(ctx, v.OutputAt))
	}
	if err != nil {
		return task.Payload{}, noPayload(err)
	}
	return s.payload(ctx, v.State.Output, v.OutputObject)
}

func (s *Store) payload(ctx context.Context, p task.Payload, name string) (_ task.Payload, err error) {
	if len(p.Data) == 0 {
		p.Data, err = s.payloads.GetBytes(ctx, name)
	}
	return p, noPayload(err)
}

func noPayload(err error) error {
	if errors.Is(err, task.ErrNotFound) || errors.Is(err, jetstream.ErrObjectNotFound) || errors.Is(err, jetstream.ErrDigestMismatch) {
		return task.ErrNoPayload
	}
	return err
}
