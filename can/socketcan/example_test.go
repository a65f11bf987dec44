package socketcan_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"harnessgateway/can"
	"harnessgateway/can/socketcan"
)

func ExampleBus() {
	bus := socketcan.NewBus("can0", socketcan.BusOptions{
		Options: socketcan.Options{Filters: []can.Filter{{ID: 0x0B4, Mask: can.MaxStandardID}}},
	})
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	bus.Run(ctx, func(recs []can.Record) {
		for _, rec := range recs {
			fmt.Printf("%v %X#%X\n", rec.Time, rec.ID, rec.Payload())
		}
	})
	fmt.Println(bus.Status().Dropped, "frames were dropped")
}

func ExampleBus_Write() {
	bus := socketcan.NewBus("can0", socketcan.BusOptions{ListenOnly: true})
	err := bus.Write(&can.Frame{ID: 0x123})
	fmt.Println(err, errors.Is(err, socketcan.ErrListenOnly))
	// Output: write can0: bus is listen-only true
}
