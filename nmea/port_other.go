//go:build !unix

package nmea

import "go.bug.st/serial"

// withCloseOnExec has nothing to do where children inherit only the handles that they are given.
func withCloseOnExec(open func() (serial.Port, error)) (serial.Port, error) { return open() }
