package link

import (
	"crypto/sha256"
	"errors"
	"time"

	"github.com/fxamacker/cbor/v2"
	"golang.org/x/sync/errgroup"

	"harnessgateway/bridge/internal/wire"
	"harnessgateway/internal/task"
	"harnessgateway/spawn"
)

const (
	maxBatch = 256
	// envelope is room for what surrounds the entries or the piece: CBOR, and MQTT's header and topic.
	envelope   = 384
	storeRetry = time.Second
)

// send runs while there is something to do, and leaves a timer for what is due later.
func (p *peer) send() {
	for {
		p.mu.Lock()
		again := p.woken && p.end.ctx.Err() == nil
		p.woken, p.sending = false, again
		p.mu.Unlock()
		if !again {
			return
		}
		due := p.step()
		if p.timer != nil {
			p.timer.Stop()
		}
		if !due.IsZero() {
			p.timer = time.AfterFunc(time.Until(due), p.wake)
		}
	}
}

// step sends what it can, and returns when to look again if nothing wakes it first.
func (p *peer) step() (due time.Time) {
	e := p.end
	var s state
	p.with(func(f *flow) {
		if sent := f.oldest(); !sent.IsZero() && time.Since(sent) >= e.cfg.Timeout {
			e.timeouts.Add(1)
			f.timeOut(time.Now())
		}
		s, due = f.state, f.notYet
	})
	switch {
	case s == paused:
		return time.Time{}
	case s != answering && time.Now().Before(due):
		return due
	case s != answering:
		return p.probe(s)
	}

	for sent, err := true, error(nil); sent && e.ctx.Err() == nil; {
		if sent, err = p.sendPacket(); err != nil {
			e.warn("cannot send from the store", p.name, err)
			return time.Now().Add(storeRetry)
		}
	}
	p.with(func(f *flow) { due = f.oldest() })
	if due.IsZero() {
		return due
	}
	return due.Add(e.cfg.Timeout)
}

// probe asks whether the peer is there. A few bytes find that out, where a resent window would
// cost the same again for each try while only the broker is up.
func (p *peer) probe(s state) (due time.Time) {
	wanted := s == greeting
	floor := p.floor()
	for range p.end.cfg.Store.Outgoing(p.end.ctx, p.name, func(_ uint64, priority int) bool { return priority < floor }) {
		wanted = true
		break
	}
	if !wanted {
		return due
	}
	p.with(func(f *flow) {
		f.askedAt = time.Now()
		f.backOff(f.askedAt.Add(time.Second)) // time for the answer
		due = f.notYet
	})
	p.end.publish(p.name, wire.Message{Hello: p.end.hello(true)})
	return due
}

func (p *peer) floor() int {
	if p.end.cfg.MinPriority == nil {
		return spawn.MinPriority
	}
	return p.end.cfg.MinPriority()
}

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

// sendPacket sends one batch or one piece, whichever has the higher priority, and reports whether
// there may be more.
func (p *peer) sendPacket() (more bool, err error) {
	e := p.end
	var room bool
	var size, epoch int
	floor := p.floor()
	p.with(func(f *flow) {
		room, size, epoch = f.hasRoom(), f.packetSize(e.cfg.MaxPacket-envelope), f.epoch
		if t := f.active(); t != nil && t.priority < floor {
			f.park(t)
		} else if t != nil {
			floor = t.priority + 1
		}
	})
	if !room {
		return false, nil
	}
	picked, err := p.pick(floor, size)
	if err != nil {
		return false, err
	}
	if len(picked) == 0 {
		var piece *wire.Piece
		if p.with(func(f *flow) { piece = f.cut(size, time.Now()) }); piece != nil {
			e.publish(p.name, wire.Message{Piece: piece})
		}
		return piece != nil, nil
	}

	entries, err := p.load(picked)
	if err != nil || len(entries) == 0 {
		return true, err
	}
	if first := entries[0]; len(first.encoded) > size {
		t := &transfer{id: first.ID, seq: first.Seq, priority: first.Priority(), data: message(first).Plain()}
		t.digest = digestOf(t.data)
		e.sent.Add(1)
		p.with(func(f *flow) {
			if f.epoch == epoch {
				f.begin(t)
			}
		})
		return true, nil
	}
	p.sendBatch(entries, size, epoch)
	return true, nil
}

func digestOf(data []byte) wire.Digest {
	sum := sha256.Sum256(data)
	return wire.Digest(sum[:])
}

func (p *peer) sendBatch(entries []entry, size, epoch int) {
	total := 0
	for i, en := range entries {
		if total += len(en.encoded); total > size {
			entries = entries[:i]
			break
		}
	}
	data := message(entries...).Encode()
	current := false
	p.with(func(f *flow) {
		if current = f.epoch == epoch; current {
			for _, en := range entries {
				f.book(en.ID, flight{seq: en.Seq, bytes: len(data) / len(entries), sent: time.Now()})
			}
		}
	})
	if current {
		p.end.sent.Add(uint64(len(entries)))
		p.end.cfg.Publish(p.name, data)
	}
}

// pick chooses about a packet's worth of what is not in flight.
func (p *peer) pick(floor, size int) (picked []*task.Record, err error) {
	skip := func(seq uint64, priority int) (busy bool) {
		p.with(func(f *flow) { busy = f.seqs[seq] })
		return busy || priority < floor
	}
	for r, err := range p.end.cfg.Store.Outgoing(p.end.ctx, p.name, skip) {
		if err != nil {
			return nil, err
		}
		const usualHead = 96
		switch size -= usualHead; r.Phase() {
		case task.Waiting:
			size -= r.InputSize
		case task.Returning:
			size -= r.OutputSize
		}
		if size < 0 && len(picked) > 0 || len(picked) == maxBatch {
			break
		}
		picked = append(picked, r)
	}
	return picked, nil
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
