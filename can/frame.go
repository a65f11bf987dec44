// Package can holds the CAN frame that every other package passes around.
// Sockets, log files, DBC decoding, J1939 and OBD-II are in the packages below it.
package can

import "time"

// Limits of identifiers and payloads.
const (
	MaxStandardID = 1<<11 - 1
	MaxExtendedID = 1<<29 - 1
	MaxClassicLen = 8
	MaxLen        = 64
)

// Flags say what kind of frame this is. Zero is a classic data frame with an 11-bit ID.
type Flags uint8

// The frame flags.
const (
	Extended Flags = 1 << iota // the ID has 29 bits, whatever its value
	Remote                     // a request: Len is the length asked for, and there is no data
	Error                      // a controller's report: ID holds the error class bits
	FD                         // CAN FD
	BRS                        // CAN FD with bit rate switch
	ESI                        // CAN FD from an error-passive sender
)

// Frame is a classic CAN or CAN FD frame.
type Frame struct {
	ID    uint32 // without flag bits
	Flags Flags
	Len   uint8
	Data  [MaxLen]byte
}

// Is reports whether the frame has any of the given flags.
func (f *Frame) Is(flags Flags) bool { return f.Flags&flags != 0 }

// Payload returns the frame's data without copying it. A remote frame has none.
func (f *Frame) Payload() []byte {
	if f.Is(Remote) {
		return nil
	}
	return f.Data[:f.Len]
}

// Record is a frame as seen on a bus at a moment.
type Record struct {
	Time time.Time
	Bus  string
	Frame
}

// Filter accepts the data frames of one ID format for which frame.ID&Mask == ID&Mask.
type Filter struct {
	ID, Mask uint32
	Extended bool
}
