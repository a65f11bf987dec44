//go:build system && linux

package kernel

import (
	"sync/atomic"
	"testing"

	"harnessgateway/can"
	"harnessgateway/can/socketcan"
)

func TestFiltersChangeWhileABusIsRead(t *testing.T) {
	sh(t, "ip link add swap0 up type vcan")
	t.Cleanup(func() { sh(t, "ip link del swap0") })
	var ids, ups atomic.Uint32 // the sum of the IDs delivered
	b := run(t, "swap0", socketcan.BusOptions{Options: socketcan.Options{Filters: []can.Filter{}}, OnState: func(s socketcan.State) {
		if s == socketcan.StateUp {
			ups.Add(1)
		}
	}}, func(recs []can.Record) {
		for _, rec := range recs {
			ids.Add(rec.ID)
		}
	})
	awaitState(t, b, socketcan.StateUp)
	only := []can.Filter{{ID: 0x100, Mask: can.MaxStandardID}}
	for _, step := range []struct {
		filters []can.Filter
		sum     uint32
	}{{only, 0x100}, {nil, 0x201}, {only, 0x301}} {
		b.SetFilters(step.filters)
		sh(t, "cansend swap0 00000001# && cansend swap0 100#")
		eventually(t, "the frames that pass", func() bool { return ids.Load() == step.sum })
	}
	if n := ups.Load(); n != 1 {
		t.Errorf("the bus came up %d times", n)
	}
}
