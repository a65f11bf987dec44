package survey

// Link is a CAN interface as the kernel has it.
type Link struct {
	Name       string
	Up         bool
	Virtual    bool   // it has no controller, so the rest does not apply
	Bitrate    uint32 // 0 if it is not set, or the driver does not tell
	ListenOnly bool
	BusOff     bool
	Passive    bool // the controller has counted so many errors that it no longer signals them
}
