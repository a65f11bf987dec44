package ecu

import (
	_ "embed" // for the DBC
	"time"

	"harnessgateway/firmware-sim/internal/physics"
)

//go:embed car.dbc
var carDBC []byte

var car = &Kind{
	Name: "car", Model: physics.Car, DBC: carDBC,
	FrameTime:   250 * time.Microsecond, // 500 kbit/s
	overheating: Fault{Code: 0x0217},
	sensors: map[string]sensor{
		"SPEED.SPEED":       {func(s *Status) float64 { return s.Speed * kph }, 0.03},
		"WHEELS.FL":         wheel(0),
		"WHEELS.FR":         wheel(1),
		"WHEELS.RL":         wheel(2),
		"WHEELS.RR":         wheel(3),
		"BRAKE.PRESSURE":    {func(s *Status) float64 { return s.BrakeBar }, 0.15},
		"BRAKE.PEDAL":       {func(s *Status) float64 { return 100 * s.Brake }, 0},
		"BRAKE.ABS_ACTIVE":  {func(s *Status) float64 { return flag(s.ABSActive) }, 0},
		"MOTION.ACCEL":      {func(s *Status) float64 { return s.Accel }, 0.05},
		"ENGINE.RPM":        {func(s *Status) float64 { return s.RPM }, 4},
		"ENGINE.THROTTLE":   {func(s *Status) float64 { return 100 * s.Throttle }, 0.1},
		"ENGINE.LOAD":       {func(s *Status) float64 { return 100 * s.Load }, 0.3},
		"ENGINE.FUEL_RATE":  {func(s *Status) float64 { return 3600 * s.FuelRate }, 0.02},
		"GEAR.POS":          {selector, 0},
		"GEAR.NUMBER":       {func(s *Status) float64 { return float64(s.Gear) }, 0},
		"THERMAL.COOLANT":   {func(s *Status) float64 { return s.CoolantC }, 0.08},
		"THERMAL.AMBIENT":   {func(s *Status) float64 { return s.AmbientC }, 0.08},
		"THERMAL.FAN":       {func(s *Status) float64 { return flag(s.Fan) }, 0},
		"BODY.IGNITION":     {func(s *Status) float64 { return flag(s.Ignition) }, 0},
		"BODY.CHECK_ENGINE": {func(s *Status) float64 { return flag(len(s.Faults) > 0) }, 0},
		"BODY.FUEL_LEVEL":   {func(s *Status) float64 { return 100 * s.FuelLevel }, 0.2},
		"BODY.ODOMETER":     {odometer, 0},
	},
}

func wheel(i int) sensor {
	return sensor{func(s *Status) float64 { return s.Wheels[i] * kph }, 0.06}
}

func odometer(s *Status) float64 { return odometerStart + s.Distance/1000 }

func selector(s *Status) float64 {
	const park, drive = 0, 3
	if !s.Ignition && s.Speed == 0 {
		return park
	}
	return drive
}
