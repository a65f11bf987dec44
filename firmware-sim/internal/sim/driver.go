package sim

import (
	"math/rand/v2"

	"harnessgateway/firmware-sim/internal/physics"
)

// driver works the pedals, to keep a speed or to hold the brake.
type driver struct {
	model    *physics.Model
	whim     *rand.Rand
	ignition bool
	speed    float64
	braking  bool
	brake    float64

	drift float64 // nobody holds a speed exactly
	feet  physics.Controls
}

const (
	holdingBrake = 0.25
	// Shares of the way to where a pedal should be that a foot covers in a tick.
	easyFoot, urgentFoot = 0.04, 0.2
)

func (d *driver) controls(v *physics.Vehicle, c physics.Conditions) physics.Controls {
	d.drift = 0.999*d.drift + 0.0004*d.whim.NormFloat64()
	var throttle, brake float64
	target, foot := d.speed*(1+d.drift), easyFoot
	switch {
	case d.braking:
		brake, foot = d.brake, urgentFoot
	case d.speed > 0 && d.ignition:
		throttle, brake = v.Pedals(min(max(0.6*(target-v.Speed), -d.model.EasyDecel), d.model.EasyAccel), c)
	case v.Speed > 0:
		_, brake = v.Pedals(-min(0.6+0.6*v.Speed, d.model.EasyDecel), c)
	default:
		brake = holdingBrake
	}
	d.feet = physics.Controls{
		Ignition: d.ignition,
		Throttle: press(d.feet.Throttle, throttle, foot),
		Brake:    press(d.feet.Brake, brake, foot),
	}
	return d.feet
}

func press(pedal, target, foot float64) float64 {
	if target == 0 && pedal < 0.005 {
		return 0
	}
	return pedal + foot*(target-pedal)
}
