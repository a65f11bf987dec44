package sim

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"harnessgateway/can"
	"harnessgateway/can/dbc"
	"harnessgateway/can/j1939"
	"harnessgateway/can/obd"
	"harnessgateway/firmware-sim/internal/scenario"
)

// start takes a built-in scenario's name, or the text of one.
func start(tb testing.TB, text string) *Sim {
	tb.Helper()
	data, err := scenario.Builtin(text)
	if err != nil {
		data = []byte(text)
	}
	sc, err := scenario.Parse("test", data)
	if err != nil {
		tb.Fatal(err)
	}
	s, err := New(sc)
	if err != nil {
		tb.Fatal(err)
	}
	return s
}

func (s *Sim) running() bool { return s.Elapsed() < s.scenario.Duration() }

func TestMessagesKeepTheirCycleAndTellTheTruth(t *testing.T) {
	for name, speedSignal := range map[string]string{"hard-brake": "SPEED", "truck": "WheelBasedVehicleSpeed"} {
		s := start(t, name)
		file, err := dbc.Parse(name, bytes.NewReader(s.scenario.Kind.DBC))
		if err != nil || len(file.Warnings) > 0 {
			t.Fatal(err, file)
		}
		var index dbc.Index
		for _, m := range file.Messages {
			index.Add(m, false)
		}
		last, worst := map[*dbc.Message]time.Time{}, 0.0
		for s.running() {
			out := s.Tick(nil)
			for _, f := range out.Frames {
				m := index.Lookup(f.ID, f.Is(can.Extended))
				if m == nil {
					continue
				}
				if before, ok := last[m]; ok && out.Time.Sub(before) != m.CycleTime {
					t.Fatalf("%s came after %v", m.Name, out.Time.Sub(before))
				}
				last[m] = out.Time
				for _, signal := range m.Signals {
					raw, _ := signal.Raw(f.Payload())
					if signal.Name == speedSignal {
						worst = max(worst, math.Abs(signal.Physical(raw)-out.State.Speed*3.6))
					}
					if m.J1939 && j1939.Available(raw, signal.Bits) == (signal.Name == "EngineFuelTemperature") {
						t.Fatalf("%s has the raw value %#x", signal.Name, raw)
					}
				}
			}
		}
		if len(last) != len(file.Messages) || worst < 0.03 || worst > 0.2 {
			t.Errorf("%s: %d of %d messages sent; speed off by up to %g km/h, want a little noise", name, len(last), len(file.Messages), worst)
		}
	}
}

func TestTruckReportsFaults(t *testing.T) {
	many := make([]string, 24)
	for i := range many {
		many[i] = fmt.Sprintf("%d:31", 524286-i)
	}
	s := start(t, `{vehicle: truck, coolant_c: 125, speed_kph: 80, steps: [
		{for: 2s, cooling_pct: 0, faults: [`+strings.Join(many, ", ")+`]},
		{for: 2s, faults: ["100:1"]}, {for: 60s, faults: [], cooling_pct: 100}, {for: 2s, faults: ["100:1"]}]}`)
	var transport j1939.Reassembler
	var got []string
	var lastPacket time.Duration
	for s.running() {
		for _, f := range s.Tick(nil).Frames {
			if j1939.PGN(f.ID) == 0xEB00 {
				if s.Elapsed()-lastPacket < 50*time.Millisecond {
					t.Fatalf("BAM packets %v apart", s.Elapsed()-lastPacket)
				}
				lastPacket = s.Elapsed()
			}
			id, data, done := transport.Add(s.Elapsed(), &f)
			if !done {
				id, data = f.ID, f.Payload()
			}
			if faults, ok := j1939.ParseDM1(data); ok && j1939.PGN(id) == j1939.DM1 {
				got = append(got, fmt.Sprint(len(faults.DTCs), faults.AmberWarning, faults.RedStop, faults.DTCs[:min(1, len(faults.DTCs))]))
			}
		}
	}
	state := func(n int, amber, red j1939.Lamp, first ...j1939.DTC) string { return fmt.Sprint(n, amber, red, first) }
	want := []string{
		state(25, j1939.LampOn, j1939.LampOn, j1939.DTC{SPN: 524286, FMI: 31, Count: 1}),
		state(2, j1939.LampOn, j1939.LampOn, j1939.DTC{SPN: 100, FMI: 1, Count: 1}),
		state(1, j1939.LampOn, j1939.LampOn, j1939.DTC{SPN: 110, Count: 1}),
		state(0, j1939.LampOff, j1939.LampOff),
		state(1, j1939.LampOn, j1939.LampOff, j1939.DTC{SPN: 100, FMI: 1, Count: 2}),
	}
	if len(got) != 66 || !slices.Equal(slices.Compact(got), want) || transport.Aborted() != 0 {
		t.Errorf("%d messages, %d aborted:\n%q\nwant one a second:\n%q", len(got), transport.Aborted(), got, want)
	}
}

func TestPollerReadsTheCar(t *testing.T) {
	for _, bits := range []int{11, 29} {
		s := start(t, fmt.Sprintf("{speed_kph: 50, ambient_c: -7, obd: {id_bits: %d}, steps: [{for: 30s, faults: [P0301, P0420, U0121]}]}", bits))
		poller, signals, got := obd.NewPoller(obd.Options{}), obd.Signals(), map[string]obd.Reading{}
		var out obd.Output
		for s.running() {
			frames := s.Tick(out.Frames).Frames
			out.Reset()
			for i := range frames {
				poller.Handle(s.Elapsed(), &frames[i], &out)
			}
			poller.Tick(s.Elapsed(), &out)
			for _, r := range out.Readings {
				got[signals[r.Signal].Name] = r
			}
		}
		for name, want := range map[string]float64{"speed_kph": 50, "ambient_c": -7, "dtc_count": 3, "rpm": s.vehicle.RPM, "odometer_km": 48210} {
			if math.Abs(got[name].Value-want) > 0.03*math.Abs(want) {
				t.Errorf("%d bits: %s is %g, want %g", bits, name, got[name].Value, want)
			}
		}
		codes := got["dtcs"].Text
		if got["vin"].Text != "HARNESS0S1M000017" || !strings.Contains(codes, "P0420") || !strings.Contains(codes, "U0121") {
			t.Errorf("%d bits: VIN %q, codes %q", bits, got["vin"].Text, codes)
		}
	}
}

func TestIgnitionOffSilencesTheCar(t *testing.T) {
	s := start(t, "steps: [{for: 1s}, {ignition: off, for: 9s}, {ignition: on, for: 1s}]")
	request := []can.Frame{{ID: 0x7DF, Len: 8, Data: [64]byte{2, 1, 0x0C}}}
	heard := []byte("...........") // by second: b for broadcasts, R for replies too
	for s.running() {
		second := s.Elapsed() / time.Second
		for _, f := range s.Tick(request).Frames {
			if f.ID == 0x7E8 {
				heard[second] = 'R'
			} else if heard[second] == '.' {
				heard[second] = 'b'
			}
		}
	}
	if string(heard) != "Rbb.......R" {
		t.Errorf("heard %s", heard)
	}
}

func FuzzScenario(f *testing.F) {
	for _, name := range scenario.Names() {
		text, _ := scenario.Builtin(name)
		f.Add(text)
	}
	f.Add([]byte("{route: [{lat: 0, lon: 0}, {lat: 0, lon: 0.001}], steps: [{abs: off}, {for: 10ms}]}"))
	f.Fuzz(func(t *testing.T, text []byte) {
		sc, err := scenario.Parse("fuzz", text)
		if err != nil {
			return
		}
		s, err := New(sc)
		if err != nil {
			t.Fatal(err)
		}
		for range 110 {
			if out := s.Tick(nil); math.IsNaN(out.State.Speed + out.State.CoolantC + s.Place().Lat) {
				t.Fatalf("%+v at %+v", out.State, s.Place())
			}
		}
	})
}

func BenchmarkTick(b *testing.B) {
	s := start(b, "town")
	b.ReportAllocs()
	for b.Loop() {
		s.Tick(nil)
	}
	b.ReportMetric(float64(s.Elapsed())/float64(b.Elapsed()), "x-real-time")
}
