//go:build !linux

package survey

// Links finds none on this system.
func Links() []Link { return nil }
