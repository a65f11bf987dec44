//go:build !linux

package survey

func (*Link) askDriver() {}
