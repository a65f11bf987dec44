// Package clock tells the time on a board that may boot in 1970 and jump later.
//
// A moment is first a time since boot, which never jumps. Its wall time is derived from the best
// source at hand, and can be derived again once a better one appears.
package clock

import (
	"slices"
	"sync"
	"time"

	"harnessgateway/spawn"
)

// Stamp is a moment, with what is needed to correct it or to measure from it after a restart.
type Stamp struct {
	WallMS   int64            `cbor:"1,keyasint"`
	Source   spawn.TimeSource `cbor:"2,keyasint"`
	Boot     uint64           `cbor:"3,keyasint,omitempty"` // 0 for a moment on another machine
	UptimeMS int64            `cbor:"4,keyasint,omitempty"`
}

// Time returns the stamp's wall time in UTC.
func (s Stamp) Time() time.Time { return time.UnixMilli(s.WallMS).UTC() }

// System is what a Clock needs from the operating system.
type System struct {
	Boot         uint64               // differs after each boot, and is never 0
	Uptime       func() time.Duration // since boot, time asleep included
	Wall         func() time.Time
	Synchronized func() bool
}

// Clock is safe for concurrent use.
type Clock struct {
	sys System

	mu       sync.Mutex
	gnssBoot time.Time // when this boot began according to GNSS; zero before the first fix
	memory   Memory
}

// New returns a clock on the given system, usually Host().
func New(sys System) *Clock { return &Clock{sys: sys} }

// Uptime returns the time since boot. Use it for every duration.
func (c *Clock) Uptime() time.Duration { return c.sys.Uptime() }

// ObserveGNSS records that a receiver with a valid fix said utc at the given uptime.
func (c *Clock) ObserveGNSS(utc time.Time, uptime time.Duration) {
	// A receiver past a week rollover reports a date 19.6 years early with a perfect fix.
	if utc.Before(earliestPlausible) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.gnssBoot = utc.Add(-uptime)
}

var earliestPlausible = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// Now stamps the present.
func (c *Clock) Now() Stamp {
	now := c.Uptime()
	return c.at(now, now)
}

// At stamps the moment of this boot that had the given uptime.
func (c *Clock) At(uptime time.Duration) Stamp { return c.at(uptime, c.Uptime()) }

func (c *Clock) at(uptime, now time.Duration) Stamp {
	source, boot := spawn.TimeSynchronized, c.sys.Wall().Round(0).Add(-now)
	if !c.sys.Synchronized() {
		source = spawn.TimeUnverified
		c.mu.Lock()
		if !c.gnssBoot.IsZero() {
			source, boot = spawn.TimeGNSS, c.gnssBoot
		}
		c.mu.Unlock()
	}
	return Stamp{WallMS: boot.Add(uptime).UnixMilli(), Source: source, Boot: c.sys.Boot, UptimeMS: uptime.Milliseconds()}
}

// Correct gives an untrusted stamp a trusted wall time, if its boot ever had one.
func (c *Clock) Correct(s Stamp) Stamp {
	if s.Source.Trusted() {
		return s
	}
	if known, ok := c.trustedIn(s.Boot); ok {
		s.WallMS, s.Source = known.WallMS+s.UptimeMS-known.UptimeMS, known.Source
	}
	return s
}

func (c *Clock) trustedIn(boot uint64) (Stamp, bool) {
	if boot == c.sys.Boot {
		if now := c.Now(); now.Source.Trusted() {
			return now, true
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.IndexFunc(c.memory, func(s Stamp) bool { return s.Boot == boot }); i >= 0 {
		return c.memory[i], true
	}
	return Stamp{}, false
}

// Memory holds one trusted stamp from each of the latest boots that had any, oldest first.
type Memory []Stamp

const maxBoots = 64

// Restore takes what Remember gave in an earlier run.
func (c *Clock) Restore(m Memory) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.memory = m
}

// Remember returns what is worth storing. It is news at most once a boot, or once a day.
func (c *Clock) Remember() (m Memory, news bool) {
	const dayMS = 24 * 3600 * 1000
	now := c.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	m = c.memory
	sameBoot := len(m) > 0 && m[len(m)-1].Boot == now.Boot
	if !now.Source.Trusted() || sameBoot && now.UptimeMS-m[len(m)-1].UptimeMS < dayMS {
		return m, false
	}
	if sameBoot {
		m = m[:len(m)-1]
	}
	c.memory = append(slices.Clone(m[max(0, len(m)-maxBoots+1):]), now)
	return c.memory, true
}

// AtLeast returns the time if it is trusted, and otherwise the later of the system's time and the
// last trusted one. Certificates are checked against it.
func (c *Clock) AtLeast() (t time.Time, trusted bool) {
	now := c.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := len(c.memory); n > 0 && !now.Source.Trusted() {
		now.WallMS = max(now.WallMS, c.memory[n-1].WallMS)
	}
	return now.Time(), now.Source.Trusted()
}

// Since returns the time that has provably passed since s, which may be less than really has.
func (c *Clock) Since(s Stamp) time.Duration {
	if s.Boot == c.sys.Boot {
		return time.Duration(c.Uptime().Milliseconds()-s.UptimeMS) * time.Millisecond
	}
	now := c.Now()
	s = c.Correct(s)
	var ms int64
	if s.Boot != 0 {
		ms = now.UptimeMS // s lies before this boot
	}
	if s.Source.Trusted() && now.Source.Trusted() {
		ms = max(ms, now.WallMS-s.WallMS)
	}
	return time.Duration(ms) * time.Millisecond
}
