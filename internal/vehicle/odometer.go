package vehicle

import (
	"time"

	"harnessgateway/internal/clock"
	"harnessgateway/internal/geofence"
	"harnessgateway/internal/trigger"
	"harnessgateway/nmea"
)

const (
	// A standing receiver reports up to so many m/s, and wanders by up to so many metres.
	standing, wander = 0.4, 10
	// Fixes further apart than this say too little of the speed between them.
	maxFixGap = 3 * time.Second
	// A restart that took longer, or further, was not part of a trip.
	maxRestart       = 10 * time.Minute
	maxRestartMeters = 10e3
)

// Odometer adds up the way that a receiver has come. Its speed is far less noisy than the steps
// between its positions, so those only serve where there is no speed, and across gaps.
type Odometer struct {
	Meters float64 `cbor:"1,keyasint,omitempty"`
	// From is where Meters was reached, as latitude and longitude. It is zero if that is not known.
	From [2]float64 `cbor:"2,keyasint,omitzero"`

	private bool // From lies in a private zone
	last    time.Time
	speed   nmea.Optional
}

func (o *Odometer) add(fix nmea.Fix, private bool) {
	if fix.Speed.Value < standing {
		fix.Speed.Value = 0
	}
	gap, before, restarted := fix.Time.Sub(o.last), o.speed, o.last.IsZero()
	o.last, o.speed = fix.Time, fix.Speed
	switch step := geofence.Distance(o.From[0], o.From[1], fix.Lat, fix.Lon); {
	case before.Valid && fix.Speed.Valid && gap >= 0 && gap <= maxFixGap:
		o.Meters += (before.Value + fix.Speed.Value) / 2 * gap.Seconds()
	case o.From == [2]float64{}, restarted && step > maxRestartMeters:
	case step < wander && fix.Speed.Value == 0:
		return
	default:
		o.Meters += step
	}
	o.From, o.private = [2]float64{fix.Lat, fix.Lon}, private
}

// Carry lets the session after a restart count the way between the two, so that the parts of a trip
// add up. It never holds a private position.
type Carry struct {
	Session  string             `cbor:"1,keyasint"`
	At       clock.Stamp        `cbor:"2,keyasint"`
	Counters map[string]float64 `cbor:"3,keyasint"`
	Odometer Odometer           `cbor:"4,keyasint,omitzero"`
}

// carry is called by the goroutine that runs the pipeline.
func (v *Vehicle) carry(f Firing, counters map[string]float64) *Carry {
	if counters == nil {
		return nil
	}
	c := &Carry{Session: f.Trigger, At: f.At, Counters: counters}
	if _, ok := counters[trigger.Odometer]; ok {
		o := v.pipeline.odometer
		if c.Odometer.Meters = o.Meters; !o.private {
			c.Odometer.From = o.From
		}
	}
	return c
}

func (v *Vehicle) resume(carried []Carry) {
	p := v.pipeline
	for _, c := range carried {
		if v.clock.Since(c.At) > maxRestart {
			continue
		}
		p.engine.Continue(c.Session, c.Counters)
		if _, ok := c.Counters[trigger.Odometer]; ok && c.Odometer.Meters >= p.odometer.Meters {
			p.odometer = c.Odometer
		}
	}
	// A zone may be new since then.
	if private, from := v.plan.Load().privacy, p.odometer.From; private != nil {
		p.odometer.private = private.clearance(from[0], from[1]) == 0
	}
}
