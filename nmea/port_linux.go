package nmea

import (
	"errors"
	"os"
	"time"

	"go.bug.st/serial"
	"golang.org/x/sys/unix"
)

// polled reads a port through Go's poller. The serial library waits in a system call, and after each
// of those the runtime's monitor polls for 10 ms, which would be most of a parked vehicle's CPU.
type polled struct {
	serial.Port
	file *os.File
}

// withPoller opens its own descriptor first, since the library then bars any other.
func withPoller(device string, open func() (serial.Port, error)) (serial.Port, error) {
	file, err := os.OpenFile(device, os.O_RDONLY|unix.O_NOCTTY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	p, err := open()
	if err != nil {
		file.Close()
		return nil, err
	}
	return polled{p, file}, p.SetReadTimeout(0) // which fails only for a negative time
}

func (p polled) SetReadTimeout(d time.Duration) error {
	return p.file.SetReadDeadline(time.Now().Add(d))
}

func (p polled) Read(buf []byte) (int, error) {
	n, err := p.file.Read(buf)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return p.Port.Read(buf) // after a stall, the deadline has passed whether or not bytes wait
	}
	return n, err
}

func (p polled) Close() error { return errors.Join(p.file.Close(), p.Port.Close()) }
