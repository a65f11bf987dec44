package can_test

import (
	"fmt"
	"testing"
	"time"

	"harnessgateway/can"
)

func ExampleRecord_String() {
	frame := can.Frame{ID: 0xB4, Len: 2, Data: [can.MaxLen]byte{0x01, 0x26}}
	fmt.Println(frame)
	fmt.Println(can.Record{Time: time.UnixMilli(1700000000250), Bus: "can0", Frame: frame})
	// Output:
	// 0B4#0126
	// (1700000000.250000) can0 0B4#0126
}

func TestFrameTextAndEinride(t *testing.T) {
	data := [can.MaxLen]byte{0xAB}
	for want, f := range map[string]can.Frame{
		"001#":        {ID: 1},
		"00000001#AB": {ID: 1, Flags: can.Extended, Len: 1, Data: data},
		"7FF#R":       {ID: 0x7FF, Flags: can.Remote},
		"7FF#R8":      {ID: 0x7FF, Flags: can.Remote, Len: 8},
		"123##3AB":    {ID: 0x123, Flags: can.FD | can.BRS | can.ESI, Len: 1, Data: data},
		"20000040#AB": {ID: 0x40, Flags: can.Error, Len: 1, Data: data},
	} {
		if got := f.String(); got != want {
			t.Errorf("String() = %s, want %s", got, want)
		}
		e, ok := f.Einride()
		if ok == f.Is(can.FD|can.Error) {
			t.Errorf("%s: Einride() reports %v", want, ok)
		}
		if ok && (e.String() != want || can.FromEinride(e) != f) {
			t.Errorf("%s: einride has %v, which converts back to %v", want, e, can.FromEinride(e))
		}
	}
}
