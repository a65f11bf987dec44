//go:build system && linux

package kernel

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"harnessgateway/can"
	"harnessgateway/can/socketcan"
)

// BenchmarkReadBesideCandump has a Bus and candump take turns at the same traffic. It reports their
// CPU time for a frame, and the delay from the kernel's timestamp to delivery.
func BenchmarkReadBesideCandump(b *testing.B) {
	for _, gapMS := range []float64{1.4, 0.25} {
		b.Run(fmt.Sprintf("gap=%vms", gapMS), func(b *testing.B) {
			const count = 4000
			traffic := fmt.Sprintf("cangen vcan0 -L 8 -g %v -n %d", gapMS, count)

			dump := exec.CommandContext(b.Context(), "candump", "-L", "-r", "2000000", "-n", fmt.Sprint(count), "vcan0")
			must(b, dump.Start())
			eventually(b, "candump", func() bool { return strings.Contains(sh(b, "cat /proc/net/can/rcvlist_all"), "raw") })
			sh(b, "%s", traffic)
			must(b, dump.Wait())
			theirs := dump.ProcessState.UserTime() + dump.ProcessState.SystemTime()

			delays, done := make([]time.Duration, 0, count), make(chan struct{})
			bus := run(b, "vcan0", socketcan.BusOptions{}, func(recs []can.Record) {
				now := time.Now()
				for i := range recs {
					delays = append(delays, now.Sub(recs[i].Time))
				}
				if len(delays) == count {
					close(done)
				}
			})
			awaitState(b, bus, socketcan.StateUp)
			before := cpuTime(b)
			sh(b, "%s", traffic)
			<-done
			ours := cpuTime(b) - before

			slices.Sort(delays)
			b.ReportMetric(float64(ours)/count, "ns/op")
			b.ReportMetric(float64(theirs)/count, "candump-ns/op")
			b.ReportMetric(float64(ours)/float64(theirs), "x-candump")
			b.ReportMetric(delays[count*99/100].Seconds()*1000, "p99-delay-ms")
			b.ReportMetric(delays[count-1].Seconds()*1000, "max-delay-ms")
		})
	}
}

func cpuTime(b *testing.B) time.Duration {
	var u unix.Rusage
	must(b, unix.Getrusage(unix.RUSAGE_SELF, &u))
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}
