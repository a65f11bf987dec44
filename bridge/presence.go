package bridge

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"harnessgateway/bridge/internal/wire"
	"harnessgateway/internal/wait"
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

type vehicleState struct {
	Presence
	here     bool      // this replica is its home, and so knows better than the roster
	expected time.Time // since when one that was online has not been heard
	saved    time.Time
	bye      time.Time
}

const (
	// saveSeen is how far LastSeen may lag on other replicas, and after a restart.
	saveSeen = 5 * time.Minute
	// overtaking is how much later than a farewell an earlier message may come through another replica.
	overtaking = 2 * time.Second
)

func (v *vehicleState) loseSight() {
	if v.Online {
		v.Online, v.expected = false, time.Now()
	}
}

func (c *Cloud) with(name string, f func(*vehicleState)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	v := c.vehicles[name]
	if v == nil {
		v = &vehicleState{Presence: Presence{Vehicle: name}}
		c.vehicles[name], c.names = v, append(c.names, name)
	}
	f(v)
}

// learn takes what a vehicle's home has saved.
func (c *Cloud) learn(p Presence) {
	c.with(p.Vehicle, func(v *vehicleState) {
		if v.here {
			return
		}
		if v.Presence, v.expected = p, (time.Time{}); c.listening && c.isHome(p.Vehicle) {
			c.lookAgain()
		}
	})
}

func (c *Cloud) heard(name string, m wire.Message) {
	c.mu.Lock()
	v, known := c.vehicles[name]
	var state uint32
	if known {
		state = v.State
	}
	c.mu.Unlock()
	if !known && m.Bye != 0 {
		return
	}
	state, home := c.recall(name, state, m.Hello), c.isHome(name)
	var pause bool
	c.with(name, func(v *vehicleState) {
		// The broker may report the end of an old connection long after a new one began.
		stale := m.Bye != 0 && m.Bye != v.Connection
		late := m.Bye == 0 && time.Since(v.bye) < overtaking && (m.Hello == nil || m.Hello.Connection == v.Connection)
		if pause = m.Bye != 0 && !stale || late || !home; stale || late {
			return
		}
		news := m.Hello != nil || v.Online != (m.Bye == 0) || !v.expected.IsZero() || time.Since(v.saved) > saveSeen
		v.here, v.State, v.Online, v.expected, v.bye = home, state, m.Bye == 0, time.Time{}, time.Time{}
		if v.Online {
			v.LastSeen = c.parts.Clock.Now().Time()
		} else {
			v.bye = time.Now()
		}
		if m.Hello != nil {
			v.Connection, v.Health = m.Hello.Connection, *cmp.Or(m.Hello.Health, &v.Health)
		}
		if news {
			c.unsave(v)
		}
	})
	if pause {
		c.end.Pause(name)
	}
}

// unsave has a vehicle's presence stored soon. The caller holds mu.
func (c *Cloud) unsave(v *vehicleState) {
	v.saved, c.unsaved[v.Vehicle] = time.Now(), true
	wait.Wake(c.toSave)
}

// keepSaved stores presence apart from the vehicles' messages, and only the latest of each, so that
// a fleet that comes back at once waits for no disk and leaves the store to its tasks.
func (c *Cloud) keepSaved(ctx context.Context) {
	for {
		select {
		case <-c.toSave:
		case <-ctx.Done():
			last, cancel := context.WithTimeout(context.Background(), 2*time.Second)
			defer cancel()
			_ = c.saveAll(last) // the next home asks each vehicle anyway
			return
		}
		if err := c.saveAll(ctx); err != nil && ctx.Err() == nil {
			c.parts.Log.Warn("cannot store the vehicles' presence; trying again", "error", err)
			wait.Sleep(ctx, time.Second)
		}
	}
}

func (c *Cloud) saveAll(ctx context.Context) error {
	const sideBySide = 8
	c.mu.Lock()
	names := slices.Collect(maps.Keys(c.unsaved))
	c.mu.Unlock()
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(sideBySide)
	for _, name := range names {
		g.Go(func() (err error) {
			var p Presence
			c.with(name, func(v *vehicleState) {
				// This replica's doubt is not for the others yet.
				p = v.Presence
				p.Online = v.Online || !v.expected.IsZero()
				delete(c.unsaved, name)
			})
			if c.isHome(name) { // else its new home knows better
				err = c.roster.SaveVehicle(ctx, p)
			}
			if err != nil {
				c.with(name, c.unsave)
			}
			return err
		})
	}
	return g.Wait()
}

// giveUp tells the other replicas of the vehicles that left while nobody listened. It reports
// whether any are still expected.
func (c *Cloud) giveUp() (expecting bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, v := range c.vehicles {
		switch {
		case !v.here || v.expected.IsZero():
		case time.Since(v.expected) < c.cfg.Timeout:
			expecting = true
		default:
			v.expected = time.Time{}
			c.unsave(v)
		}
	}
	return expecting
}

// recall asks again for the results that a vehicle owes if it has lost state since, and returns
// the state to remember.
func (c *Cloud) recall(name string, known uint32, h *wire.Hello) uint32 {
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
func (c *Cloud) Vehicles() []Presence { return c.Page("", -1, nil) }

// Page lists up to limit vehicles whose names come after one. A negative limit is none, and a nil
// match takes all.
func (c *Cloud) Page(after string, limit int, match func(Presence) bool) []Presence {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sorted < len(c.names) {
		slices.Sort(c.names)
		c.sorted = len(c.names)
	}
	i, found := slices.BinarySearch(c.names, after)
	if found {
		i++
	}
	list := []Presence{}
	for ; i < len(c.names) && len(list) != limit; i++ {
		if p := c.vehicles[c.names[i]].Presence; match == nil || match(p) {
			list = append(list, p)
		}
	}
	return list
}

// Count returns how many vehicles have been heard from, and how many of them are online.
func (c *Cloud) Count() (all, online int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, v := range c.vehicles {
		if v.Online {
			online++
		}
	}
	return len(c.vehicles), online
}
