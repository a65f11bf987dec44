package vehicle

import (
	"math"
	"strings"
	"time"

	"harnessgateway/can"
	"harnessgateway/can/j1939"
	"harnessgateway/can/obd"
	"harnessgateway/internal/signals"
	"harnessgateway/internal/trigger"
	"harnessgateway/nmea"
)

var unknown = math.NaN()

// pipeline turns frames and fixes, in order of time, into signals and firings. A live vehicle and
// a replay differ only in what feeds it.
type pipeline struct {
	plan     *Plan
	engine   *trigger.Engine
	decoders []decoder // by bus
	sender   []uint8   // by signal: the J1939 source of its present value
	place    place
	odometer Odometer
	guard    guard
}

// decoder is what one bus needs to remember between frames.
type decoder struct {
	*wiring
	transport *j1939.Reassembler // nil if not needed
	reports   []report           // by source
	listener  *obd.Poller        // decodes recorded OBD-II replies, and sends nothing
	heard     obd.Output
	inspected bool            // its frames are captured, or may tell where the vehicle is
	harmless  map[uint16]bool // J1939 transfers, by destination and source, that carry no position

	frames, bytes, used, malformed uint64
}

func newPipeline(p *Plan, start, offset time.Duration, sink trigger.Sink) *pipeline {
	pl := &pipeline{
		plan: p, engine: trigger.NewEngine(&p.program, start, offset, p.history, sink),
		sender: make([]uint8, len(p.program.Catalog.Defs)),
	}
	for _, w := range p.wiring {
		d := decoder{wiring: w, inspected: len(w.taps) > 0 || p.privacy != nil}
		if w.needsTransport() {
			d.transport = new(j1939.Reassembler)
		}
		if w.OBD {
			d.listener = w.newPoller()
		}
		pl.decoders = append(pl.decoders, d)
	}
	pl.setVars()
	return pl
}

// frame takes a frame at the engine's present time. A log gives the name that it has for the bus.
func (p *pipeline) frame(bus int, logged string, f *can.Frame) {
	d := &p.decoders[bus]
	d.bytes += uint64(f.Len)
	if d.frames++; d.inspected {
		p.inspect(d, logged, f)
	}
	if f.Is(can.Error | can.Remote) {
		return
	}
	extended := f.Is(can.Extended)
	p.message(d, f.ID, extended, f.Payload())
	if extended && d.transport != nil {
		if id, data, done := d.transport.Add(p.engine.Now(), f); done {
			p.message(d, id, true, data)
		}
	}
	if d.listener != nil {
		d.heard.Reset()
		d.listener.Handle(p.engine.Now(), f, &d.heard)
		p.readings(bus, d.heard.Readings)
	}
}

func (p *pipeline) message(d *decoder, id uint32, extended bool, data []byte) {
	table, now, source := p.engine.Table, p.engine.Now(), j1939.Source(id)
	outputs := d.outputs[d.index.Lookup(id, extended)]
	for i := range outputs {
		out := &outputs[i]
		if out.source != anySource && out.source != int(source) {
			continue
		}
		switch raw, ok := out.signal.Raw(data); {
		case !ok:
		case out.private && p.guard.hides(now):
			table.Clear(out.id)
		case !out.ranged || j1939.Available(raw, out.signal.Bits):
			table.Set(out.id, now, out.signal.Physical(raw))
			p.sender[out.id] = source
		case p.sender[out.id] == source && table.Known(out.id):
			// Several ECUs send one PGN, each filling in only its own parameters. So "not available"
			// withdraws a value only when it comes from the ECU that gave it.
			table.Clear(out.id)
		}
	}
	if extended && len(d.dm1) > 0 && j1939.PGN(id) == j1939.DM1 {
		d.used++
		p.dm1(d, source, data)
	} else if len(outputs) > 0 {
		d.used++
		p.engine.Settle()
	}
}

func (p *pipeline) readings(bus int, readings []obd.Reading) {
	if len(readings) == 0 {
		return
	}
	table, now, d := p.engine.Table, p.engine.Now(), &p.decoders[bus]
	d.used++
	for _, r := range readings {
		id, ok := d.obd[r.Signal]
		if !ok {
			continue
		}
		switch d.catalog.Defs[id].Kind {
		case signals.Text:
			table.SetData(id, now, strings.ToValidUTF8(r.Text, "\uFFFD"))
		case signals.Texts:
			codes := []any{}
			for code := range strings.FieldsFuncSeq(r.Text, func(c rune) bool { return c == ',' }) {
				codes = append(codes, code)
			}
			table.SetData(id, now, codes)
		default:
			table.Set(id, now, r.Value)
		}
	}
	p.engine.Settle()
}

// position takes a fix. What it lacks goes stale in its own time, because receivers send some
// sentences only every few epochs.
func (p *pipeline) position(fix nmea.Fix) {
	private := p.plan.privacy != nil && p.guard.observe(p.plan.privacy, p.engine.Now(), fix.Lat, fix.Lon)
	p.odometer.add(fix, private)
	p.place = place{fix, p.odometer.Meters, private} // the fields take a pointer, and this one is on the heap already
	for _, out := range p.plan.fix {
		if private && out.private {
			p.engine.Table.Clear(out.id)
		} else if v, ok := out.field(&p.place); ok {
			p.engine.Table.Set(out.id, p.engine.Now(), v)
		}
	}
	p.engine.Settle()
}

// forget makes every signal of the inputs unknown.
func (p *pipeline) forget() {
	for i, def := range p.plan.program.Catalog.Defs {
		if id := signals.ID(i); !def.Derived && p.engine.Table.Known(id) {
			p.engine.Table.Clear(id)
		}
	}
	p.setVars()
}
