// Command brake_triage_v1 sorts a braking event by severity. It is light enough for the board.
package main

import (
	"errors"
	"slices"

	"harnessgateway/examples/internal/agent"
)

const (
	gravity    = 9.81
	harshG     = 0.4
	emergencyG = 0.7
)

type input struct {
	SpeedKPH float64       `json:"speed_kph"`
	Capture  agent.Capture `json:"capture"`
}

type output struct {
	Severity   string  `json:"severity"`
	SpeedKPH   float64 `json:"speed_kph"`
	PeakDecelG float64 `json:"peak_decel_g"`
	ABS        bool    `json:"abs"`
}

func main() { agent.Main(triage) }

func triage(in input) (output, error) {
	speed, err := in.Capture.Series("Vehicle.Speed", 1/3.6, 0.25)
	if err != nil {
		return output{}, err
	}
	accel := speed.Rate(0.2)
	if len(accel.V) == 0 {
		return output{}, errors.New("the capture is too short to measure a deceleration")
	}
	out := output{
		Severity:   "normal",
		SpeedKPH:   agent.Round(in.SpeedKPH, 1),
		PeakDecelG: agent.Round(max(0, -slices.Min(accel.V))/gravity, 2),
		ABS:        slices.Contains(in.Capture["BRAKE.ABS_ACTIVE"].Values, 1),
	}
	switch {
	case out.ABS || out.PeakDecelG >= emergencyG: // on ice, the tyres give out at a gentle rate
		out.Severity = "emergency"
	case out.PeakDecelG >= harshG:
		out.Severity = "harsh"
	}
	return out, nil
}
