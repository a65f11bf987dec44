//go:build system && linux

package board

import (
	"slices"
	"strings"
	"testing"
)

// TestSystemRawCapture shows that a raw capture gets past the kernel's filters, whatever the frame.
func TestSystemRawCapture(t *testing.T) {
	t.Parallel()
	boot(t, 32, nil).run("raw", func(t *testing.T, b *board) {
		b.Run("ip link add fd0 mtu 72 up type vcan")
		b.start(`
can: [{interface: fd0, dbc: [car.dbc]}]
triggers:
  - {name: fault, when: BODY.CHECK_ENGINE == 1, capture: {raw: [fd0], before: 10m}, spawn: echo_heavy_v1}
`)
		b.awaitBus("up")
		frames := []string{"123#1122", "00000123#", "7FF#R3", "18FEF100##1000102030405060708090A0B", "20000004#0008000000000000", "420#020000000000"}
		b.Run("for frame in " + strings.Join(frames, " ") + "; do cansend fd0 $frame; done")
		id := b.finished(b.fired("fault", 1)[0].TaskID).TaskID
		log := b.Run("harness-gateway tasks export -c " + configFile + " " + id)
		var got []string
		for line := range strings.Lines(log) {
			got = append(got, strings.Fields(line)[2])
		}
		if !slices.Equal(got, frames) {
			t.Errorf("got\n%s", log)
		}
	})
}
