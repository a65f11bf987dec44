// Triage is an agent that does next to nothing, so that a benchmark measures what is around it.
package main

import (
	"context"

	"harnessgateway/spawn/agent"
)

type braking struct {
	SpeedKPH float64 `json:"speed_kph"`
	Lat      float64 `json:"lat"`
	Lon      float64 `json:"lon"`
}

type verdict struct {
	Severity float64 `json:"severity"`
}

func main() {
	agent.Main(func(_ context.Context, _ *agent.Task, in braking) (verdict, error) {
		return verdict{in.SpeedKPH / 120}, nil
	})
}
