//go:build system && linux

package kernel

import (
	"testing"

	"harnessgateway/can"
	"harnessgateway/can/socketcan"
)

func TestABusIsDrainedOnceAllIsDelivered(t *testing.T) {
	sh(t, "ip link add drain0 up type vcan")
	t.Cleanup(func() { sh(t, "ip link del drain0") })
	sizes, proceed := make(chan int, 8), make(chan struct{})
	b := run(t, "drain0", socketcan.BusOptions{}, func(recs []can.Record) {
		sizes <- len(recs)
		select {
		case <-proceed:
		case <-t.Context().Done():
		}
	})
	awaitState(t, b, socketcan.StateUp)
	expect := func(size int, drained bool) {
		t.Helper()
		if got := <-sizes; got != size || b.Drained() != drained {
			t.Fatalf("a batch of %d, drained: %v; want %d, %v", got, b.Drained(), size, drained)
		}
	}
	sh(t, "cansend drain0 100#")
	expect(1, false) // it is being delivered
	proceed <- struct{}{}
	expect(0, true)
	if sh(t, "cansend drain0 100#"); b.Drained() {
		t.Error("drained with a frame in the socket")
	}
}
