package ecu

import (
	"encoding/hex"
	"strconv"
	"strings"
	"testing"
	"time"

	"harnessgateway/can"
	"harnessgateway/firmware-sim/internal/physics"
)

func carStatus() *Status {
	return &Status{
		State:  &physics.State{Controls: physics.Controls{Ignition: true}, RPM: 1726, Speed: 25},
		Faults: []Fault{{Code: 0x0301}, {Code: 0xC121}},
	}
}

// Each step of a dialogue is one tick: what the tester sends, and after > what the ECU does.
func TestOBDDialogues(t *testing.T) {
	const vin = "7DF#0209020000000000>7E8#1014490201484152 "
	const second, third = "7E8#214E455353305331", "7E8#224D303030303137"
	for name, dialogue := range map[string]string{
		"engine speed":      "7DF#02010C0000000000>7E8#04410C1AF8AAAAAA",
		"two PIDs":          "7E0#03010D0C00000000>7E8#06410D5A0C1AF8AA",
		"supported PIDs":    "7DF#0201000000000000>7E8#06410098188003AA 7DF#0201A00000000000>7E8#0641A004000000AA 7DF#0201C00000000000>",
		"lamp and codes":    "7DF#0201010000000000>7E8#06410182000000AA 7DF#0103000000000000>7E8#0643020301C121AA",
		"unsupported":       "7DF#0122000000000000> 7E0#0122000000000000>7E8#037F2211AAAAAAAA",
		"not for this ECU":  "7E1#02010C0000000000> 7DF#02010C> 18DB33F1#02010C0000000000>",
		"VIN":               vin + "> 7E0#3000000000000000>" + second + " >" + third + " >",
		"block size":        vin + "7E0#3001000000000000>" + second + " > > 7E0#3001000000000000>" + third,
		"separation time":   vin + "7E0#30001E0000000000>" + second + " > > >" + third,
		"wait":              vin + "7E0#3100000000000000> 7E0#3000000000000000>" + second,
		"overflow":          vin + "7E0#3200000000000000> 7E0#3000000000000000>",
		"flow control late": vin + strings.Repeat("> ", 100) + "7E0#3000000000000000>",
	} {
		server := obdServer{OBD: OBD{VIN: "HARNESS0S1M000017"}}
		for i, step := range strings.Fields(dialogue) {
			request, want, _ := strings.Cut(step, ">")
			var heard []can.Frame
			if id, data, ok := strings.Cut(request, "#"); ok {
				n, _ := strconv.ParseUint(id, 16, 32)
				payload, _ := hex.DecodeString(data)
				heard = append(heard, padded(uint32(n), 0, payload...))
				heard[0].Len = uint8(len(payload))
			}
			var sent strings.Builder
			for _, f := range server.step(nil, time.Duration(i)*physics.Tick, carStatus(), heard) {
				sent.WriteString(f.String())
			}
			if got := sent.String(); got != want {
				t.Errorf("%s, step %d: sent %q, want %q", name, i, got, want)
			}
		}
	}
}

func FuzzOBD(f *testing.F) {
	f.Add([]byte("\x02\x09\x02\x00\x00\x00\x00\x00\x30\x01\xF5\x00\x00\x00\x00\x00"))
	f.Add([]byte("\x07\x01\x00\x20\xE0\xA6\x01\xFF"))
	f.Fuzz(func(t *testing.T, data []byte) {
		server := obdServer{OBD: OBD{VIN: "HARNESS0S1M000017"}}
		for i := 0; i+8 <= len(data); i += 8 {
			out := server.step(nil, time.Duration(i)*physics.Tick, carStatus(), []can.Frame{padded(0x7E0, 0, data[i:i+8]...)})
			if len(out) > 1 || len(out) == 1 && (out[0].ID != 0x7E8 || out[0].Data[0] >= flowControl) {
				t.Fatalf("sent %v", out)
			}
		}
	})
}
