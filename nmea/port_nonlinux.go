//go:build !linux

package nmea

import "go.bug.st/serial"

// withPoller leaves the reading to the library where Go's poller cannot watch a serial port.
func withPoller(_ string, open func() (serial.Port, error)) (serial.Port, error) { return open() }
