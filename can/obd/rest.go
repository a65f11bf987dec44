package obd

import "time"

const (
	firstProbe = 5 * time.Second
	// quietBus is how long a bus must have been silent, the poller included, for traffic to mean
	// that something else woke the vehicle.
	quietBus = 10 * time.Second
)

// rest decides when a vehicle is left in peace.
//
// Requests keep ECUs awake, so an answer does not show that the vehicle is in use; only a turning
// engine or motion does. But many diagnostic ports are silent unless asked, so a sleeping poller
// still probes, at intervals that soon exceed the time that ECUs take to fall asleep.
type rest struct {
	idle, longestPause time.Duration

	activeUntil time.Duration // polling ends then, unless the vehicle shows that it is in use
	credit      bool          // the next waking polls for all of idle, as with ignition on and engine off
	pause       time.Duration // between the next sleep and its probe
	probeAt     time.Duration
	sleptAt     time.Duration
	lastTraffic time.Duration // our own requests included
}

// inUse notes proof that the vehicle is being driven or its engine runs.
func (r *rest) inUse(now time.Duration) {
	r.activeUntil, r.pause = now+r.idle, firstProbe
	r.probeAt = min(r.probeAt, max(now, r.sleptAt+firstProbe))
}

// traffic notes a frame that is not diagnostics.
func (r *rest) traffic(now time.Duration) {
	if now-r.lastTraffic >= quietBus {
		r.credit, r.pause, r.probeAt = true, firstProbe, min(r.probeAt, now)
	}
	r.lastTraffic = now
}

// wake begins polling, for at least the glance that it takes to read the speeds.
func (r *rest) wake(now, glance time.Duration) {
	if r.credit {
		r.credit, r.pause, glance = false, firstProbe, max(glance, r.idle)
	}
	r.activeUntil = max(r.activeUntil, now+glance)
}

func (r *rest) sleep(now time.Duration) {
	r.sleptAt, r.probeAt = now, never
	if r.longestPause > 0 {
		r.pause = min(r.pause, r.longestPause)
		r.probeAt = now + r.pause
		r.pause *= 2
	}
}
