//go:build system

package page

import (
	"flag"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
)

var demo = flag.String("demo", "", "the vehicle's `address` that make demo STAY=1 prints")

// TestPicture retakes the picture in the README.
func TestPicture(t *testing.T) {
	if *demo == "" {
		t.Skip("it needs -demo")
	}
	p := open(t, strings.TrimSuffix(*demo, "/"), "#/live?signal=Vehicle.Speed&signal=BRAKE.PRESSURE&signal=BRAKE.ABS_ACTIVE&signal=ENGINE.RPM")
	// The plots are full, and the drive's emergency stop has just been analysed.
	p.until(`performance.now() > 30_000 && !/emergency_stop/.test(document.querySelector("tbody tr").innerText)`)
	p.see("tbody tr:first-child", "emergency_stop completed")
	p.save("../../docs/page.png", chromedp.CaptureScreenshot())
}
