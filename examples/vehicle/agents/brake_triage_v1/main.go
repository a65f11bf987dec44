// Command brake_triage_v1 sorts a braking event by severity. It is light enough for the board.
package main

import (
	"context"
	"errors"
	"slices"

	"harnessgateway/examples/internal/capture"
	"harnessgateway/spawn/agent"
)

const (
	gravity = 9.81

	// Severities.
	harsh     = 0.4
	emergency = 0.7
	withABS   = 0.8
)

type input struct {
	SpeedKPH float64         `json:"speed_kph"`
	Capture  capture.Signals `json:"capture"`
}

type output struct {
	Severity   float64 `json:"severity"` // from 0 to 1: the peak in g, and with ABS at least withABS
	Class      string  `json:"class"`
	SpeedKPH   float64 `json:"speed_kph"`
	PeakDecelG float64 `json:"peak_decel_g"`
	ABS        bool    `json:"abs"`
}

func main() { agent.Main(triage) }

func triage(_ context.Context, _ *agent.Task, in input) (output, error) {
	speed, err := in.Capture.Series("Vehicle.Speed", 1/3.6, 0.25)
	if err != nil {
		return output{}, err
	}
	accel := speed.Rate(0.2)
	if len(accel.V) == 0 {
		return output{}, errors.New("the capture is too short to measure a deceleration")
	}
	out := output{
		Class:      "normal",
		SpeedKPH:   capture.Round(in.SpeedKPH, 1),
		PeakDecelG: capture.Round(max(0, -slices.Min(accel.V))/gravity, 2),
		ABS:        slices.Contains(in.Capture["BRAKE.ABS_ACTIVE"].Values, 1),
	}
	if out.Severity = min(out.PeakDecelG, 1); out.ABS { // on ice, the tyres give out at a gentle rate
		out.Severity = max(out.Severity, withABS)
	}
	switch {
	case out.Severity > emergency:
		out.Class = "emergency"
	case out.Severity > harsh:
		out.Class = "harsh"
	}
	return out, nil
}
