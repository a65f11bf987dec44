package physics

import "math"

const (
	peakSlip = 0.12 // where a tyre grips best
	sliding  = 0.72 // the share of that grip left to a locked wheel
	creep    = 0.5  // m/s; slip is taken against no lower speed

	absRelease  = 0.17 // slip at which ABS lets pressure out
	absReapply  = 0.09
	absMinSpeed = 1.5
	// In full pressures a second.
	absDumpRate  = 7.0
	absBuildRate = 1.6
)

// corner is one wheel's brake and its patch of road.
type corner struct {
	pressure   float64 // share of full pressure
	modulating bool    // ABS holds the pressure below the driver's
	releasing  bool
	roughness  float64 // deviation of the grip from its mean
}

func (v *Vehicle) stepBrakes(abs bool) {
	m := v.model
	v.BrakeBar = approach(v.BrakeBar, v.Brake*m.maxBrakeBar, m.brakeLag)
	demand := v.BrakeBar / m.maxBrakeBar
	v.ABSActive = false
	for i := range v.corners {
		w := &v.corners[i]
		w.roughness = approach(w.roughness, 0.1*v.road.NormFloat64(), 0.1)
		slip := (v.Speed - v.Wheels[i]) / max(v.Speed, creep)
		w.releasing = abs && v.Speed > absMinSpeed && (slip > absRelease || w.releasing && slip > absReapply)
		switch {
		case w.releasing:
			w.pressure = max(0, w.pressure-absDumpRate*tick)
		case w.modulating:
			w.pressure = min(demand, w.pressure+absBuildRate*tick)
		default:
			w.pressure = demand
		}
		w.modulating = w.pressure < demand
		v.ABSActive = v.ABSActive || w.modulating
	}
}

// stepWheel turns wheel i for one substep and returns the force of its tyre on the vehicle.
// drive is the driven axle's force, and grip the most that this tyre can give.
func (v *Vehicle) stepWheel(i int, drive, grip float64) float64 {
	m, w := v.model, &v.corners[i]
	share := m.frontBrake
	if i/2 == 1 {
		share = 1 - share
	}
	force := -w.pressure * m.fullBrake * m.mass * gravity * share / 2
	reference := max(v.Speed, creep)
	slip := (v.Wheels[i] - v.Speed) / reference
	if i/2 == m.drivenAxle && math.Abs(slip) < peakSlip { // traction control, in both directions
		force += drive / 2
	}
	// The tyre is a very stiff damper between rim and road, so the step is implicit.
	damping := grip * (1 + w.roughness) * gripPerSlip(math.Abs(slip)) / reference
	v.Wheels[i] = max(0, (m.wheelMass*v.Wheels[i]+dt*(force+damping*v.Speed))/(m.wheelMass+dt*damping))
	return damping * (v.Wheels[i] - v.Speed)
}

// gripPerSlip is the tyre's curve divided by the slip. The curve rises to 1 at peakSlip and then
// falls towards sliding.
func gripPerSlip(slip float64) float64 {
	x := slip / peakSlip
	if x < 1 {
		return (2 - x) / peakSlip
	}
	return (sliding + (1-sliding)/(1+(x-1)*(x-1)/6)) / slip
}
