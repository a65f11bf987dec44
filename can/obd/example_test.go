package obd_test

import (
	"fmt"
	"time"

	"harnessgateway/can"
	"harnessgateway/can/obd"
)

func Example() {
	p := obd.NewPoller(obd.Options{Signals: []string{"speed_kph"}})
	var out obd.Output

	p.Tick(0, &out)
	fmt.Printf("send %X#%X\n", out.Frames[0].ID, out.Frames[0].Payload())
	out.Reset()

	reply := can.Frame{ID: 0x7E8, Len: 8, Data: [can.MaxLen]byte{3, 0x41, 0x0D, 88}}
	p.Handle(10*time.Millisecond, &reply, &out)
	for _, r := range out.Readings {
		s := obd.Signals()[r.Signal]
		fmt.Println(s.Name, r.Value, s.Unit)
	}
	// Output:
	// send 7DF#0201005555555555
	// speed_kph 88 km/h
}
