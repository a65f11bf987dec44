package j1939_test

import (
	"fmt"
	"strings"
	"time"

	"harnessgateway/can"
	"harnessgateway/can/canlog"
	"harnessgateway/can/j1939"
)

func Example() {
	log := canlog.NewReader(strings.NewReader(`
(1.00) can0 1CECFF00#200A0002FFCAFE00
(1.05) can0 1CEBFF00#0104FF6E00000164
(1.10) can0 1CEBFF00#02000103FFFFFFFF
`), "truck.log")
	var transport j1939.Reassembler
	var rec can.Record
	for log.Read(&rec) == nil {
		id, data, done := transport.Add(time.Duration(rec.Time.UnixNano()), &rec.Frame)
		if done && j1939.PGN(id) == j1939.DM1 {
			faults, _ := j1939.ParseDM1(data)
			for _, dtc := range faults.DTCs {
				fmt.Printf("ECU %d: SPN %d, FMI %d\n", j1939.Source(id), dtc.SPN, dtc.FMI)
			}
		}
	}
	// Output:
	// ECU 0: SPN 110, FMI 0
	// ECU 0: SPN 100, FMI 1
}
