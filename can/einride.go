package can

import einride "go.einride.tech/can"

// FromEinride converts a frame of go.einride.tech/can.
func FromEinride(e einride.Frame) Frame {
	f := Frame{ID: e.ID, Len: min(e.Length, MaxClassicLen)}
	if e.IsExtended {
		f.Flags |= Extended
	}
	if e.IsRemote {
		f.Flags |= Remote
	}
	copy(f.Payload(), e.Data[:])
	return f
}

// Einride converts the frame for go.einride.tech/can.
// It reports false for CAN FD and error frames, which that type cannot hold.
func (f *Frame) Einride() (einride.Frame, bool) {
	if f.Is(FD|Error) || f.Len > MaxClassicLen {
		return einride.Frame{}, false
	}
	e := einride.Frame{ID: f.ID, Length: f.Len, IsExtended: f.Is(Extended), IsRemote: f.Is(Remote)}
	copy(e.Data[:], f.Payload())
	return e, true
}
