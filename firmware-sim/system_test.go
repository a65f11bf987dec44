//go:build system

package firmwaresim

import (
	"encoding/hex"
	"encoding/json"
	"strings"
	"syscall"
	"testing"

	"harnessgateway/firmware-sim/internal/drive"
	"harnessgateway/firmware-sim/vm"
)

func TestSystemOnVCAN(t *testing.T) {
	m := vm.Boot(t, vm.Config{Files: map[string]string{"/bin/firmware-sim": vm.Build(t, vm.ARM64, "harnessgateway/cmd/firmware-sim")}})

	// The wire carries the frames of the log, in order.
	dump := m.Start("exec candump -L vcan0")
	m.Run("until grep -q vcan0 /proc/net/can/rcvlist_all; do sleep 0.1; done")
	log := m.Run("firmware-sim run hard-brake --for 2s --can vcan0 --log -")
	m.Run("cansend vcan0 001#FF")
	dump.WaitFor("001#FF")
	dump.Signal(syscall.SIGTERM)
	if got, want := frames(dump.Wait().Stdout), frames(log); got != want+"001#FF " || len(want) < 1000 {
		t.Errorf("candump saw\n%s\nbut the log has\n%s", got, want)
	}

	// An interface of another type is refused.
	if r := m.Start("firmware-sim run town --can lo").Wait(); r.Code != 1 || !strings.Contains(r.Stderr, "--allow-real-bus") {
		t.Errorf("on lo: %+v", r)
	}

	// The drive outlives its interface.
	car := m.Start("exec firmware-sim run obd --loop --can vcan0")
	m.Run("candump -n 1 vcan0")
	m.Run("ip link del vcan0")
	car.WaitFor("lost the CAN interface")
	m.Run("sleep 1; ip link add vcan0 up type vcan")
	car.WaitFor("the CAN interface is back")

	// The kernel's ISO-TP, asking for one frame at a time, gets the VIN.
	reply := m.Start("exec isotprecv -s 7E0 -d 7E8 -p 55:AA -b 1 vcan0")
	m.Run("until grep -q 7e8 /proc/net/can/rcvlist_sff -i; do sleep 0.1; done; cansend vcan0 7DF#0209025555555555")
	text, _ := hex.DecodeString(strings.Join(strings.Fields(reply.Wait().Stdout), ""))
	if string(text) != "\x49\x02\x01HARNESS0S1M000017" {
		t.Errorf("the reply is %q", text)
	}

	car.Signal(syscall.SIGTERM)
	end := car.Wait()
	var summary drive.Summary
	if err := json.Unmarshal([]byte(end.Stdout), &summary); err != nil || end.Code != 0 || summary.FramesLost == 0 || summary.FramesLost >= summary.Frames {
		t.Errorf("%+v: want a clean end that counts the frames lost", end)
	}
}

// frames strips a log of its times and bus names.
func frames(log string) string {
	var all strings.Builder
	for line := range strings.Lines(log) {
		all.WriteString(strings.Fields(line)[2] + " ")
	}
	return all.String()
}
