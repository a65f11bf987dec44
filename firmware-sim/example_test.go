package firmwaresim_test

import (
	"context"
	"fmt"
	"io"
	"strings"

	firmwaresim "harnessgateway/firmware-sim"
)

// A test can make its input without starting a process.
func ExampleMain() {
	var log strings.Builder
	status := firmwaresim.Main(context.Background(), strings.Fields("run truck --fast --for 1s --log -"), &log, io.Discard)
	fmt.Println(status, strings.Count(log.String(), " 0CF00400#"), "frames of EEC1")
	// Output: 0 50 frames of EEC1
}
