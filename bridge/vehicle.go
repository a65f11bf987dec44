package bridge

import (
	"context"
	"fmt"
	"math/bits"
	"sync"
	"time"

	"harnessgateway/bridge/internal/link"
	"harnessgateway/bridge/internal/mqtt"
	"harnessgateway/bridge/internal/wire"
	"harnessgateway/internal/task"
)

// Vehicle is the vehicle's end of the link.
type Vehicle struct {
	cfg    Config
	end    *link.End
	client *mqtt.Client
	meter  *meter
	health func() Health

	mu   sync.Mutex
	told Health
}

// NewVehicle prepares the link of the named vehicle; p.Store is the outbox.
func NewVehicle(name string, cfg Config, budget Budget, outbox *Outbox, p Parts, health func() Health) (*Vehicle, error) {
	m, err := newMeter(budget, outbox.Store, p.Clock, p.Log)
	if err != nil {
		return nil, err
	}
	v := &Vehicle{cfg: cfg.withDefaults(), meter: m, health: health}

	lc := v.cfg.linkConfig(p)
	lc.Pieces, lc.MinPriority, lc.Hello = new(link.MemoryPieces), m.minPriority, v.hello
	lc.Publish = func(_ string, data []byte) { v.client.Publish(wire.Up(name), data) }
	v.end = link.New(lc)
	v.end.Pause(task.Cloud)

	o := v.cfg.clientOptions(name, p)
	o.Subscription, o.Count = wire.Down(name), m.count
	o.Receive = func(_ string, payload []byte) { v.end.Receive(task.Cloud, payload) }
	o.Oversized = func(err error) { v.end.Unreadable(task.Cloud, err) }
	o.Connected = func() { v.end.Greet(task.Cloud) }
	o.Disconnected = func() { v.end.Pause(task.Cloud) }
	o.Farewell = func(connection uint32) (string, []byte) { return wire.Up(name), wire.Message{Bye: connection}.Encode() }
	v.client = mqtt.New(o)
	return v, nil
}

// lookRound is how often health is compared with the last report, and the budget looked at again.
const lookRound = 10 * time.Second

// Run keeps the link up until ctx ends.
func (v *Vehicle) Run(ctx context.Context) {
	var client sync.WaitGroup
	client.Go(func() { v.client.Run(ctx) })
	tick := time.NewTicker(lookRound)
	defer tick.Stop()
	for {
		select {
		case <-v.meter.due:
			v.meter.save(v.meter.step)
		case <-tick.C:
			if v.end.Answering(task.Cloud) && v.hasNews() {
				v.end.Say(task.Cloud)
			}
			v.Wake()
		case <-ctx.Done():
			client.Wait()
			v.end.Close()
			v.meter.save(0)
			return
		}
	}
}

// Wake says that the store has something new for the cloud.
func (v *Vehicle) Wake() { v.end.Wake(task.Cloud) }

// maxProblems keeps a hello within the smallest packet.
const maxProblems = 8

func (v *Vehicle) hello() wire.Hello {
	h := v.health()
	h.Problems = h.Problems[:min(len(h.Problems), maxProblems)]
	for i, p := range h.Problems {
		h.Problems[i] = fmt.Sprintf("%.120s", p)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.told = h
	return wire.Hello{Connection: v.client.Status().Connection, Health: &h}
}

// hasNews ignores small moves in the counts, since each report is paid for.
func (v *Vehicle) hasNews() bool {
	gist := func(h Health) string {
		return fmt.Sprint(bits.Len(uint(h.Waiting/16)), bits.Len64(h.Evicted), h.Lost, min(len(h.Problems), maxProblems), h.TimeSource)
	}
	now := v.health()
	v.mu.Lock()
	defer v.mu.Unlock()
	return gist(now) != gist(v.told) || now.Waiting == 0 && v.told.Waiting > 0
}

// VehicleStatus is the state of the vehicle's end.
type VehicleStatus struct {
	Status
	Traffic
}

// Status returns the present state.
func (v *Vehicle) Status() VehicleStatus {
	s := status(v.cfg.Broker, v.client.Status(), v.end)
	if s.State == Connected && !v.end.Answering(task.Cloud) {
		s.State = NoAnswer
	}
	return VehicleStatus{s, v.meter.traffic()}
}
