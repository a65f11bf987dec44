// Command incident_analysis_v1 measures the application of the brakes during which a trigger
// fired: deceleration, jerk, distance and wheel slip. It runs in the cloud.
package main

import (
	"context"
	"errors"
	"slices"

	"harnessgateway/examples/internal/capture"
	"harnessgateway/spawn/agent"
)

const (
	mpsPerKPH  = 1 / 3.6
	maxGap     = 0.25 // seconds between samples
	window     = 0.2  // seconds over which deceleration and jerk are taken
	appliedBar = 5.0
	standstill = 0.1 // m/s
	// Below this speed, in m/s, ABS lets the wheels lock, and slip says nothing about the road.
	slipMinSpeed = 5.0
)

type input struct {
	Capture capture.Signals `json:"capture"`
	Note    string          `json:"note"`
}

type output struct {
	// Complete is false if the capture lacks the start or the end of the braking. The other
	// fields then describe the part that it has.
	Complete         bool    `json:"complete"`
	FromKPH          float64 `json:"from_kph"`
	ToKPH            float64 `json:"to_kph"`
	DurationS        float64 `json:"duration_s"`
	BrakingDistanceM float64 `json:"braking_distance_m"`
	// StoppingDistanceM is null unless the capture shows it all, to a standstill.
	StoppingDistanceM *float64 `json:"stopping_distance_m"`
	PeakDecel         float64  `json:"peak_decel_mps2"`
	PeakJerk          float64  `json:"peak_jerk_mps3"`
	PeakWheelSlip     float64  `json:"peak_wheel_slip"` // 0 is rolling and 1 locked
	Note              string   `json:"note,omitempty"`
}

func main() { agent.Main(analyse) }

func analyse(_ context.Context, _ *agent.Task, in input) (output, error) {
	speed, errSpeed := in.Capture.Series("Vehicle.Speed", mpsPerKPH, maxGap)
	pressure, errPressure := in.Capture.Series("BRAKE.PRESSURE", 1, maxGap)
	if err := errors.Join(errSpeed, errPressure); err != nil {
		return output{}, err
	}
	if pressure.At(0) < appliedBar {
		return output{}, errors.New("the brakes were not applied when the trigger fired")
	}
	from, to, complete := application(pressure, speed)
	braking := speed.Between(from, to)
	accel := speed.Rate(window)
	jerk := accel.Rate(window).Between(from, to)
	if len(jerk.V) == 0 {
		return output{}, errors.New("the capture has too little of the braking to measure it")
	}
	slip, err := peakSlip(in.Capture, braking)
	if err != nil {
		return output{}, err
	}
	out := output{
		Complete:         complete,
		FromKPH:          capture.Round(braking.V[0]/mpsPerKPH, 1),
		ToKPH:            capture.Round(speed.At(to)/mpsPerKPH, 1),
		DurationS:        capture.Round(to-from, 2),
		BrakingDistanceM: capture.Round(braking.Integral(), 1),
		PeakDecel:        capture.Round(max(0, -slices.Min(accel.Between(from, to).V)), 1),
		PeakJerk:         capture.Round(max(slices.Max(jerk.V), -slices.Min(jerk.V)), 0),
		PeakWheelSlip:    capture.Round(slip, 2),
		Note:             in.Note,
	}
	if complete && speed.At(to) < standstill {
		out.StoppingDistanceM = &out.BrakingDistanceM
	}
	return out, nil
}

// application returns when the brakes went on, and when they went off or the vehicle stood.
func application(pressure, speed capture.Series) (from, to float64, complete bool) {
	var began bool
	from = max(pressure.T[0], speed.T[0])
	for _, t := range speed.Between(from, pressure.End()).T {
		off := pressure.At(t) < appliedBar
		if t < 0 && off {
			from, began = t, true
		}
		if to = t; t > 0 && (off || speed.At(t) < standstill) {
			return from, to, began
		}
	}
	return from, to, false
}

func peakSlip(signals capture.Signals, speed capture.Series) (peak float64, err error) {
	for _, name := range []string{"WHEELS.FL", "WHEELS.FR", "WHEELS.RL", "WHEELS.RR"} {
		wheel, err := signals.Series(name, mpsPerKPH, maxGap)
		if err != nil {
			return 0, err
		}
		wheel = wheel.Between(speed.T[0], speed.End())
		for i, t := range wheel.T {
			if v := speed.At(t); v > slipMinSpeed {
				peak = max(peak, 1-wheel.V[i]/v)
			}
		}
	}
	return peak, nil
}
