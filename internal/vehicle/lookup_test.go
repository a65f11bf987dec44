package vehicle

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestNamedSignalsAreReadWithoutATrigger(t *testing.T) {
	plan := compile(t, car+"signals: {Vehicle.Speed: SPEED.KPH, parked: SPEED.KPH < 1}\n")
	if got := plan.NamedSignals(); !slices.Equal(got, []string{"Vehicle.Speed", "parked"}) {
		t.Errorf("names %v", got)
	}
	if got := compile(t, "gnss: {device: /dev/ttyS9}").NamedSignals(); !slices.Contains(got, "gnss.speed_mps") {
		t.Errorf("names %v", got)
	}
	synctest.Test(t, func(t *testing.T) {
		b := boot(plan)
		defer b.Close()
		expect := func(name string, want any) {
			t.Helper()
			synctest.Wait()
			if got, known := b.Signal(name); got != want || known != (want != nil) {
				t.Errorf("%s is %v, %v; want %v", name, got, known, want)
			}
		}
		expect("parked", nil)
		b.buses["can0"].batches <- records(time.Now(), speed(0, 0.5))
		expect("parked", true)
		expect("Vehicle.Speed", 0.5)
		expect("SPEED.KPH", nil)
		time.Sleep(time.Second)
		expect("parked", nil)
	})
}
