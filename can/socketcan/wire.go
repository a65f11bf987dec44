package socketcan

import (
	"encoding/binary"
	"fmt"

	"harnessgateway/can"
)

// The kernel's can_frame and canfd_frame share a header, and are told apart by their size:
//
//	| ID and flags (4, host order) | length | FD flags | reserved (2) | data (8 or 64) |
const (
	headerSize  = 8
	classicSize = headerSize + can.MaxClassicLen
	fdSize      = headerSize + can.MaxLen

	idExtended = 1 << 31
	idRemote   = 1 << 30
	idError    = 1 << 29

	fdBRS = 1 << 0
	fdESI = 1 << 1
)

// unmarshal fills f from b, which has classicSize or fdSize bytes.
func unmarshal(f *can.Frame, b []byte) {
	id := binary.NativeEndian.Uint32(b)
	*f = can.Frame{ID: id & maxID(id&(idExtended|idError) != 0), Len: min(b[4], uint8(len(b)-headerSize))}
	switch {
	case id&idError != 0:
		f.Flags = can.Error
	case id&idExtended != 0:
		f.Flags = can.Extended
	}
	if len(b) == fdSize {
		f.Flags |= can.FD
		if b[5]&fdBRS != 0 {
			f.Flags |= can.BRS
		}
		if b[5]&fdESI != 0 {
			f.Flags |= can.ESI
		}
	} else if id&idRemote != 0 {
		f.Flags |= can.Remote
	}
	copy(f.Payload(), b[headerSize:])
}

// marshal returns f in the kernel's layout, using buf, which must be zero.
func marshal(buf *[fdSize]byte, f *can.Frame) ([]byte, error) {
	b, id := buf[:classicSize], f.ID
	if f.Is(can.FD) {
		b = buf[:]
	}
	switch {
	case id > maxID(f.Is(can.Extended|can.Error)):
		return nil, fmt.Errorf("ID %X is too large for its format", id)
	case int(f.Len) > len(b)-headerSize:
		return nil, fmt.Errorf("%d bytes do not fit in a frame of %d", f.Len, len(b)-headerSize)
	case f.Is(can.FD) && f.Is(can.Remote):
		return nil, fmt.Errorf("ID %X: CAN FD has no remote frames", id)
	}
	if f.Is(can.Extended) {
		id |= idExtended
	}
	if f.Is(can.Remote) {
		id |= idRemote
	}
	if f.Is(can.Error) {
		id |= idError
	}
	binary.NativeEndian.PutUint32(b, id)
	b[4] = f.Len
	if f.Is(can.BRS) {
		b[5] |= fdBRS
	}
	if f.Is(can.ESI) {
		b[5] |= fdESI
	}
	copy(b[headerSize:], f.Payload())
	return b, nil
}
