package ecu

import (
	_ "embed" // for the DBC
	"time"

	"harnessgateway/firmware-sim/internal/physics"
)

//go:embed truck.dbc
var truckDBC []byte

var truck = &Kind{
	Name: "truck", Model: physics.Truck, DBC: truckDBC, J1939: true,
	FrameTime:   570 * time.Microsecond, // 250 kbit/s
	overheating: Fault{J1939: true, SPN: 110, FMI: 0},
	sensors: map[string]sensor{
		"EEC1.ActualEnginePercentTorque": {func(s *Status) float64 { return 100 * max(0, s.Load) }, 0.3},
		"EEC1.EngineSpeed":               {func(s *Status) float64 { return s.RPM }, 2},
		"EEC2.AcceleratorPedalPosition":  {func(s *Status) float64 { return 100 * s.Throttle }, 0.1},
		"ETC2.CurrentGear":               {func(s *Status) float64 { return float64(s.Gear) }, 0},
		"EBC1.ABSActive":                 {func(s *Status) float64 { return flag(s.ABSActive) }, 0},
		"EBC1.BrakePedalPosition":        {func(s *Status) float64 { return 100 * s.Brake }, 0},
		"EBC2.FrontAxleSpeed":            {frontAxle, 0.04},
		"EBC2.RelativeSpeedFrontLeft":    relativeWheel(0),
		"EBC2.RelativeSpeedFrontRight":   relativeWheel(1),
		"EBC2.RelativeSpeedRearLeft":     relativeWheel(2),
		"EBC2.RelativeSpeedRearRight":    relativeWheel(3),
		"CCVS1.WheelBasedVehicleSpeed":   {func(s *Status) float64 { return s.Speed * kph }, 0.03},
		"CCVS1.BrakeSwitch":              {func(s *Status) float64 { return flag(s.Brake > 0.01) }, 0},
		"LFE1.EngineFuelRate":            {func(s *Status) float64 { return 3600 * s.FuelRate }, 0.05},
		"ET1.EngineCoolantTemperature":   {func(s *Status) float64 { return s.CoolantC }, 0.08},
		"ET1.EngineFuelTemperature":      {},
		"AMB.AmbientAirTemperature":      {func(s *Status) float64 { return s.AmbientC }, 0.08},
		"DD1.FuelLevel":                  {func(s *Status) float64 { return 100 * s.FuelLevel }, 0.2},
		"VDHR.TotalVehicleDistance":      {odometer, 0},
	},
}

func frontAxle(s *Status) float64 { return (s.Wheels[0] + s.Wheels[1]) / 2 * kph }

func relativeWheel(i int) sensor {
	return sensor{func(s *Status) float64 { return s.Wheels[i]*kph - frontAxle(s) }, 0.04}
}
