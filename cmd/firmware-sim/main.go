// Command firmware-sim is a simulated vehicle with a CAN bus and a GNSS receiver.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	firmwaresim "harnessgateway/firmware-sim"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends a run that is stuck writing to a pipe.
	context.AfterFunc(ctx, stop)
	os.Exit(firmwaresim.Main(ctx, os.Args[1:], os.Stdout, os.Stderr))
}
