package bridge

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"harnessgateway/bridge/internal/link"
	"harnessgateway/bridge/internal/mqtt"
	"harnessgateway/bridge/internal/wire"
	"harnessgateway/internal/task"
)

// Presence is what the cloud knows of a vehicle.
type Presence struct {
	Vehicle    string    `json:"vehicle"`
	Online     bool      `json:"online"`
	LastSeen   time.Time `json:"last_seen"`
	Health     Health    `json:"health"`
	Connection uint32    `json:"-"`
	State      uint32    `json:"-" cbor:"state,omitempty"` // from its hello
}

// Roster keeps the vehicles' presence across restarts.
type Roster interface {
	Vehicles(ctx context.Context) ([]Presence, error)
	SaveVehicle(ctx context.Context, p Presence) error
	// State is never 0, and changes when the cloud's tasks are wiped.
	State() uint32
}

// Topics returns the only topics that a vehicle needs: one to publish on, one to subscribe to.
func Topics(vehicle string) (up, down string) { return wire.Up(vehicle), wire.Down(vehicle) }

// Cloud is the cloud's end of every vehicle's link.
type Cloud struct {
	cfg    Config
	parts  Parts
	roster Roster
	end    *link.End
	client *mqtt.Client // nil with a broker in this process

	mu       sync.Mutex
	vehicles map[string]Presence
	expected map[string]bool // were online when the cloud last listened
}

// NewCloud prepares the cloud's end. With an empty cfg.Broker the broker is in this process:
// publish hands it messages, and the caller passes what it receives to Receive.
func NewCloud(ctx context.Context, cfg Config, p Parts, pieces task.Pieces, roster Roster, publish func(topic string, data []byte)) (*Cloud, error) {
	known, err := roster.Vehicles(ctx)
	if err != nil {
		return nil, err
	}
	c := &Cloud{cfg: cfg.withDefaults(), parts: p, roster: roster, vehicles: map[string]Presence{}, expected: map[string]bool{}}
	for _, v := range known {
		c.vehicles[v.Vehicle] = v
	}
	c.loseSight()

	if cfg.Broker != "" {
		o := c.cfg.clientOptions("harness-cloud", p)
		o.Subscription, o.Receive, o.Connected, o.Disconnected = wire.Up("+"), c.Receive, c.greet, c.loseSight
		o.Oversized = func(err error) { c.end.Unreadable("", err) }
		c.client = mqtt.New(o)
		publish = c.client.Publish
	}
	lc := c.cfg.linkConfig(p)
	lc.Pieces, lc.Heard = pieces, c.heard
	lc.MaxPause *= 10 // most of the silent vehicles are parked, and will ask when they return
	lc.Hello = func() wire.Hello { return wire.Hello{State: roster.State(), Time: uint32(p.Clock.Now().Time().Unix())} }
	lc.Publish = func(vehicle string, data []byte) { publish(wire.Down(vehicle), data) }
	c.end = link.New(lc)
	return c, nil
}

// Run serves the vehicles until ctx ends.
func (c *Cloud) Run(ctx context.Context) {
	if c.client != nil {
		c.client.Run(ctx)
	} else {
		c.greet()
	}
	<-ctx.Done()
	c.end.Close()
}

// Receive takes a message from the broker. It never blocks.
func (c *Cloud) Receive(topic string, payload []byte) {
	if vehicle, ok := wire.VehicleOf(topic); ok {
		c.end.Receive(vehicle, payload)
	} else {
		c.end.Unreadable("", errors.New("a topic names no valid vehicle"))
	}
}

// Wake says that the store has something new for a vehicle.
func (c *Cloud) Wake(vehicle string) { c.end.Wake(vehicle) }

func (c *Cloud) loseSight() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, v := range c.vehicles {
		if v.Online {
			v.Online = false
			c.vehicles[name], c.expected[name] = v, true
		}
	}
}

// greet reaches the vehicles that were with the broker while the cloud was away, and so would
// only notice by a timeout. Those that were offline before are asked just once.
func (c *Cloud) greet() {
	c.mu.Lock()
	expected := maps.Clone(c.expected)
	c.mu.Unlock()
	for _, v := range c.Vehicles() {
		if expected[v.Vehicle] {
			c.end.Greet(v.Vehicle)
		} else {
			c.end.Ask(v.Vehicle)
		}
	}
}

func (c *Cloud) heard(name string, m wire.Message) {
	state := c.recall(name, m.Hello)
	c.mu.Lock()
	was := c.vehicles[name]
	v := was
	v.State = state
	// The broker may report the end of an old connection long after a new one began.
	if m.Bye != 0 && m.Bye != v.Connection {
		c.mu.Unlock()
		return
	}
	if v.Vehicle, v.Online = name, m.Bye == 0; v.Online {
		v.LastSeen = c.parts.Clock.Now().Time()
	}
	if m.Hello != nil {
		v.Connection, v.Health = m.Hello.Connection, *cmp.Or(m.Hello.Health, &v.Health)
	}
	c.vehicles[name] = v
	delete(c.expected, name)
	c.mu.Unlock()

	if !v.Online {
		c.end.Pause(name)
	}
	if m.Hello != nil || v.Online != was.Online {
		if err := c.roster.SaveVehicle(context.Background(), v); err != nil {
			c.parts.Log.Warn("cannot store a vehicle's presence", "vehicle", name, "error", err)
		}
	}
}

// recall asks again for the results that a vehicle owes if it has lost state since, and returns
// the state to remember.
func (c *Cloud) recall(name string, h *wire.Hello) uint32 {
	c.mu.Lock()
	known := c.vehicles[name].State
	c.mu.Unlock()
	if h == nil || h.State == 0 || h.State == known {
		return known
	}
	if err := c.end.Recall(name); err != nil {
		c.parts.Log.Warn("cannot send again what a vehicle may have lost", "vehicle", name, "error", err)
		return known
	}
	return h.State
}

// Vehicles lists every vehicle that has been heard from, by name.
func (c *Cloud) Vehicles() []Presence {
	c.mu.Lock()
	defer c.mu.Unlock()
	list := slices.AppendSeq([]Presence{}, maps.Values(c.vehicles))
	slices.SortFunc(list, func(a, b Presence) int { return cmp.Compare(a.Vehicle, b.Vehicle) })
	return list
}

// Status returns the present state.
func (c *Cloud) Status() Status {
	if c.client == nil {
		return status("embedded", mqtt.Status{Connected: true}, c.end)
	}
	return status(c.cfg.Broker, c.client.Status(), c.end)
}
