package canlog_test

import (
	"errors"
	"fmt"
	"io"
	"log"
	"strings"

	"harnessgateway/can"
	"harnessgateway/can/canlog"
)

func ExampleReader() {
	r := canlog.NewReader(strings.NewReader(`
(1700000000.250000) can0 0B4#012
(1700000000.270000) can0 0B4#0126
`), "drive.log")
	var rec can.Record
	for {
		err := r.Read(&rec)
		if bad, ok := errors.AsType[*canlog.LineError](err); ok {
			fmt.Println(bad)
			continue
		}
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s %d %X\n", rec.Bus, rec.ID, rec.Payload())
	}
	// Output:
	// drive.log:2: expected data as pairs of hex digits, found "2"
	// can0 180 0126
}
