package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"harnessgateway/internal/capture"
	"harnessgateway/internal/clock"
	"harnessgateway/internal/footprint"
	"harnessgateway/internal/task"
	"harnessgateway/internal/taskstore"
	"harnessgateway/internal/vehicle"
	"harnessgateway/internal/wait"
	"harnessgateway/spawn"
	"harnessgateway/spawn/scheduler"
)

// firings stands between the triggers, which must never wait, and the disk. It journals a firing
// whose capture or session is still open, and spawns it when that closes, or after a restart.
type firings struct {
	store   *taskstore.Store
	sched   scheduler.Wired
	log     *slog.Logger
	ready   chan struct{}
	done    chan struct{}
	open    map[uint64]*taskstore.Note[openFiring]    // belongs to run, as does carries
	carries map[string]*taskstore.Note[vehicle.Carry] // by session, until it is next heard of
	carried []vehicle.Carry                           // from the last run

	mu       sync.Mutex
	queue    []event
	bytes    int
	outcomes map[string]Outcome
	warned   time.Time
}

type event struct {
	vehicle.Firing
	closed  bool
	refused bool // only its note is to be removed
	// then, in place of a firing, is called once those before it are done with.
	then func()
}

// openFiring is the stored form of a firing.
type openFiring struct {
	TaskID      string            `cbor:"1,keyasint"`
	Trigger     string            `cbor:"2,keyasint"`
	AgentType   string            `cbor:"3,keyasint"`
	Constraints spawn.Constraints `cbor:"4,keyasint,omitzero"`
	Extensions  []string          `cbor:"5,keyasint,omitempty"`
	Input       task.Payload      `cbor:"6,keyasint"`
	At          clock.Stamp       `cbor:"7,keyasint"`
	Complete    bool              `cbor:"8,keyasint,omitempty"` // a session whose end had been seen
	Carry       *vehicle.Carry    `cbor:"9,keyasint,omitempty"`
}

// Outcome says what became of a trigger's firings since the start.
type Outcome struct {
	Spawned     uint64 `json:"spawned"`
	Refused     uint64 `json:"refused"`
	LastRefusal string `json:"last_refusal,omitempty"`
}

const (
	firingNote = "firing"
	carryNote  = "carry"
	// What may wait for a slow disk.
	maxEvents = 4096
	maxBytes  = 32 << 20

	largeCapture = 1 << 20
)

var errBehind = errors.New("too many firings are waiting for the disk")

// startFirings first spawns the firings that a restart interrupted.
func startFirings(store *taskstore.Store, sched scheduler.Wired, log *slog.Logger) (*firings, error) {
	f := &firings{
		store: store, sched: sched, log: log, ready: make(chan struct{}, 1), done: make(chan struct{}),
		open: map[uint64]*taskstore.Note[openFiring]{}, outcomes: map[string]Outcome{},
		carries: map[string]*taskstore.Note[vehicle.Carry]{},
	}
	carries, err := taskstore.Notes[vehicle.Carry](store, carryNote)
	if err != nil {
		return nil, err
	}
	for _, note := range carries {
		f.carried = append(f.carried, note.Value)
		_ = note.Delete() // it is of use for a few minutes only
	}
	notes, err := taskstore.Notes[openFiring](store, firingNote)
	if err != nil {
		return nil, err
	}
	for _, note := range notes {
		f.resume(note)
	}
	go f.run()
	return f, nil
}

func (f *firings) resume(note *taskstore.Note[openFiring]) {
	o := note.Value
	if _, err := f.store.Get(context.Background(), o.TaskID); err == nil {
		_ = note.Delete() // the cut came just after the spawn; if this fails, the next start is here again
		return
	}
	if o.Carry != nil {
		f.carried = append(f.carried, *o.Carry)
	}
	f.fire(note, task.Firing{
		Trigger: o.Trigger, At: o.At, Truncated: !o.Complete, Protected: o.Input,
		Request: spawn.Request{AgentType: o.AgentType, Constraints: o.Constraints, Extensions: o.Extensions},
	})
}

// Carried implements vehicle.Sink.
func (f *firings) Carried() []vehicle.Carry { return f.carried }

// Opened implements vehicle.Sink.
func (f *firings) Opened(firing vehicle.Firing) { f.push(event{Firing: firing}) }

// Closed implements vehicle.Sink.
func (f *firings) Closed(firing vehicle.Firing) { f.push(event{Firing: firing, closed: true}) }

func (f *firings) push(e event) {
	f.mu.Lock()
	size := 16*countSamples(e.Request.InputData) + e.Raw.Size()
	full := len(f.queue) >= maxEvents || len(f.queue) > 0 && f.bytes+size > maxBytes
	switch {
	case !full:
		f.queue, f.bytes = append(f.queue, e), f.bytes+size
	case e.closed && len(f.queue) < 2*maxEvents:
		f.queue = append(f.queue, event{Firing: vehicle.Firing{ID: e.ID}, closed: true, refused: true})
	}
	f.mu.Unlock()
	if full && e.closed {
		f.count(e.Trigger, errBehind)
	}
	f.wake()
}

// then has do called after the firings so far, and before any later one.
func (f *firings) then(do func()) {
	f.mu.Lock()
	f.queue = append(f.queue, event{then: do})
	f.mu.Unlock()
	f.wake()
}

func (f *firings) wake() { wait.Wake(f.ready) }

func countSamples(input spawn.Object) (n int) {
	signals, _ := input[capture.SignalsKey].(spawn.Object)
	for _, signal := range signals {
		columns, _ := signal.(spawn.Object)
		times, _ := columns["t_ms"].([]int64)
		n += len(times)
	}
	return n
}

// close returns once everything pushed is on disk.
func (f *firings) close() {
	close(f.ready)
	<-f.done
}

func (f *firings) run() {
	defer close(f.done)
	for range f.ready {
		f.mu.Lock()
		events := f.queue
		large := f.bytes > largeCapture
		f.queue, f.bytes = nil, 0
		f.mu.Unlock()
		if large {
			footprint.Frugally(func() { f.handleInTurn(events) })
		} else {
			f.handleInTurn(events)
		}
	}
}

func (f *firings) handleInTurn(events []event) {
	from := 0
	for i, e := range events {
		if e.then != nil {
			f.handle(events[from:i])
			e.then()
			from = i + 1
		}
	}
	f.handle(events[from:])
	clear(events)
}

// handle works on the events side by side, so that their writes share a sync.
func (f *firings) handle(events []event) {
	// Only the last that is said of a firing matters. Once it has closed, its ID may be used again.
	superseded, latest := make([]bool, len(events)), map[uint64]int{}
	for i, e := range events {
		if j, ok := latest[e.ID]; ok && !events[j].closed {
			superseded[j] = true
		}
		latest[e.ID] = i
	}
	var g errgroup.Group
	g.SetLimit(32)
	var failed error
	for i, e := range events {
		note := f.open[e.ID]
		if e.closed {
			delete(f.open, e.ID)
		}
		switch {
		case superseded[i]:
		case e.refused:
			if note != nil {
				g.Go(note.Delete)
			}
		case e.closed:
			failed = cmp.Or(failed, f.replaceCarry(e))
			g.Go(func() error {
				f.fire(note, task.Firing{Trigger: e.Trigger, Request: e.Complete(), At: e.At, Truncated: e.Truncated})
				return nil
			})
		default:
			if note == nil {
				note = taskstore.NewNote[openFiring](f.store, firingNote)
				note.Value.TaskID, f.open[e.ID] = f.sched.NewID(), note
			}
			failed = cmp.Or(failed, f.replaceCarry(e))
			g.Go(func() error { return f.journal(note, e.Firing) })
		}
	}
	if err := cmp.Or(g.Wait(), failed); err != nil && f.mayWarn() {
		f.log.Warn("cannot journal a firing; a power cut before its capture or session ends would lose it", "error", withoutData(err))
	}
}

// replaceCarry stores what a session that was cut short leaves to the next. An open one has that
// in its own note.
func (f *firings) replaceCarry(e event) error {
	if old := f.carries[e.Trigger]; old != nil {
		delete(f.carries, e.Trigger)
		_ = old.Delete() // it is of use for a few minutes only
	}
	if !e.closed || e.Carry == nil {
		return nil
	}
	if _, applied, err := f.sched.Protect(context.Background(), task.Firing{Trigger: e.Trigger, Request: e.Request, At: e.At}); err != nil || len(applied) > 0 {
		return err
	}
	note := taskstore.NewNote[vehicle.Carry](f.store, carryNote)
	note.Value, f.carries[e.Trigger] = *e.Carry, note
	return note.Save()
}

func (f *firings) journal(note *taskstore.Note[openFiring], e vehicle.Firing) error {
	id := note.Value.TaskID
	input, applied, err := f.sched.Protect(context.Background(), task.Firing{ID: id, Trigger: e.Trigger, Request: e.Complete(), At: e.At})
	if err != nil {
		return err
	}
	note.Value = openFiring{
		TaskID: id, Trigger: e.Trigger, AgentType: e.Request.AgentType, Constraints: e.Request.Constraints,
		Extensions: applied, Input: input, At: e.At, Complete: !e.Truncated,
	}
	// A carry is stored in clear, so there is none beside an input that is masked or encrypted.
	if len(applied) == 0 {
		note.Value.Carry = e.Carry
	}
	err = note.Save()
	note.Value.Input = task.Payload{} // the next event brings all of it
	return err
}

func (f *firings) fire(note *taskstore.Note[openFiring], firing task.Firing) {
	if note != nil {
		firing.ID = note.Value.TaskID
	}
	id, err := f.sched.Fire(context.Background(), firing)
	if err == nil {
		f.log.Debug("a trigger fired", "trigger", firing.Trigger, "task_id", id)
	}
	f.settle(firing.Trigger, note, err)
}

func (f *firings) settle(trigger string, note *taskstore.Note[openFiring], err error) {
	f.count(trigger, err)
	// On a disk that cannot be written this fails too, and the next start tries the firing again.
	if note != nil {
		_ = note.Delete()
	}
}

func (f *firings) count(trigger string, err error) {
	f.mu.Lock()
	o := f.outcomes[trigger]
	if err == nil {
		o.Spawned++
	} else {
		o.Refused, o.LastRefusal = o.Refused+1, err.Error()
	}
	f.outcomes[trigger] = o
	f.mu.Unlock()
	// Not for errBehind: that call comes from the triggers, and a log may block too.
	if err != nil && !errors.Is(err, errBehind) && f.mayWarn() {
		f.log.Warn("a firing was refused", "trigger", trigger, "refused", o.Refused, "error", withoutData(err))
	}
}

// withoutData leaves out the texts that may quote an input before it is masked or encrypted.
func withoutData(err error) error {
	if e, ok := errors.AsType[*spawn.Error](err); ok && (e.Code == spawn.CodeInvalidInput || e.Code == spawn.CodeExtensionFailed && e.Rule == "failed") {
		return &spawn.Error{Code: e.Code, Field: e.Field, Message: fmt.Sprintf("%s (%s); status has the details", e.Code, e.Rule)}
	}
	return err
}

func (f *firings) mayWarn() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	may := time.Since(f.warned) > 10*time.Second
	if may {
		f.warned = time.Now()
	}
	return may
}

func (f *firings) status() map[string]Outcome {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.outcomes)
}
