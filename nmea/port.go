package nmea

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"go.bug.st/serial"
)

func openPort(device string, baud int) (serial.Port, error) {
	// A device may be absent for months, and this is all that each try then costs.
	if _, err := os.Stat(device); errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return withCloseOnExec(func() (serial.Port, error) {
		return withPoller(device, func() (serial.Port, error) { return serial.Open(device, &serial.Mode{BaudRate: baud}) })
	})
}

func describeOpenError(err error) (State, string) {
	portErr, ok := errors.AsType[*serial.PortError](err)
	is := func(code serial.PortErrorCode) bool { return ok && portErr.Code() == code }
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return StateAbsent, "the device does not exist; waiting for it to be plugged in"
	case errors.Is(err, fs.ErrPermission) || is(serial.PermissionDenied):
		return StateError, "permission denied; add the user to the device's group, usually dialout"
	case errors.Is(err, syscall.EBUSY) || is(serial.PortBusy):
		return StateError, "another program holds the port, perhaps gpsd or ModemManager"
	case is(serial.InvalidSerialPort):
		return StateError, "not a serial port, or not one that has this baud rate: " + err.Error()
	}
	return StateError, err.Error()
}
