// Command coolant_trend_v1 says how fast the coolant heats up, and how long until it reaches a limit.
package main

import (
	"context"
	"errors"

	"harnessgateway/examples/internal/capture"
	"harnessgateway/spawn/agent"
)

const (
	minSpan       = 2.0   // seconds of history
	steadyPerMin  = 0.5   // a slower rise may be the sensor's noise
	urgentSeconds = 120.0 // about the time that it takes to find a place to stop
)

type input struct {
	LimitC  float64         `json:"limit_c"`
	Capture capture.Signals `json:"capture"`
}

type output struct {
	CoolantC       float64  `json:"coolant_c"`
	RiseCPerMin    float64  `json:"rise_c_per_min"`
	SecondsToLimit *float64 `json:"seconds_to_limit"` // null if it is not getting there
	Advice         string   `json:"advice"`
}

func main() { agent.Main(trend) }

func trend(_ context.Context, _ *agent.Task, in input) (output, error) {
	coolant, err := in.Capture.Series("THERMAL.COOLANT", 1, 5)
	if err != nil {
		return output{}, err
	}
	if coolant.End()-coolant.T[0] < minSpan {
		return output{}, errors.New("the capture is too short to show a trend")
	}
	now, slope := fitLine(coolant)
	out := output{CoolantC: capture.Round(now, 1), RiseCPerMin: capture.Round(60*slope, 1), Advice: "watch"}
	if now >= in.LimitC {
		out.SecondsToLimit = new(0.0)
	} else if out.RiseCPerMin > steadyPerMin {
		out.SecondsToLimit = new(capture.Round((in.LimitC-now)/slope, 0))
	}
	if out.SecondsToLimit != nil {
		out.Advice = "reduce load"
		if *out.SecondsToLimit < urgentSeconds {
			out.Advice = "stop now"
		}
	}
	return out, nil
}

// fitLine returns the least-squares line's value at the firing, and its slope.
func fitLine(s capture.Series) (atZero, slope float64) {
	var sumT, sumV, sumTT, sumTV float64
	for i, t := range s.T {
		sumT, sumV, sumTT, sumTV = sumT+t, sumV+s.V[i], sumTT+t*t, sumTV+t*s.V[i]
	}
	n := float64(len(s.T))
	slope = (n*sumTV - sumT*sumV) / (n*sumTT - sumT*sumT)
	return (sumV - slope*sumT) / n, slope
}
