package vehicle

import (
	"context"
	"slices"
	"sync"
	"time"

	"harnessgateway/can"
	"harnessgateway/can/obd"
)

// poller drives OBD-II on one interface, and is the only thing in the gateway that transmits. It
// works beside the pipeline, not in it, because an ECU does not wait for the other buses.
type poller struct {
	vehicle *Vehicle
	bus     int
	device  device
	queue   *queue
	wake    chan struct{}

	mu   sync.Mutex
	obd  *obd.Poller
	out  obd.Output
	next time.Duration
}

func (v *Vehicle) newPoller(bus int, d device) *poller {
	return &poller{
		vehicle: v, bus: bus, device: d, queue: v.feed.newQueue(prompt, logBacklog),
		wake: make(chan struct{}, 1), obd: v.plan.wiring[bus].newPoller(),
	}
}

func (p *poller) run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.wake:
		case <-timer.C:
		}
		timer.Reset(p.tick(func(time.Duration) {}))
	}
}

// tick tells the poller something, carries out what it then wants, and returns how long it can rest.
func (p *poller) tick(tell func(now time.Duration)) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.vehicle.clock.Uptime()
	p.out.Reset()
	tell(now)
	next := p.obd.Tick(now, &p.out)
	if next < p.next {
		select {
		case p.wake <- struct{}{}:
		default:
		}
	}
	p.next = next
	for i := range p.out.Frames {
		_ = p.device.Write(&p.out.Frames[i]) // the bus counts the failure, and the request goes unanswered
	}
	if len(p.out.Readings) > 0 {
		readings := slices.Clone(p.out.Readings)
		p.vehicle.feed.post(p.queue, func(pl *pipeline) { pl.readings(p.bus, readings) })
	}
	return next - now
}

func (p *poller) handle(batch []can.Record) {
	p.tick(func(now time.Duration) {
		for i := range batch {
			p.obd.Handle(now, &batch[i].Frame, &p.out)
		}
	})
}

func (p *poller) moving() { p.tick(p.obd.Moving) }

func (p *poller) status() obd.Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.obd.Status()
}
