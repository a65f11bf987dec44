//go:build !linux

package mqtt

import (
	"syscall"
	"time"
)

// limitUnacknowledged needs Linux. Elsewhere the pings and the write timeout find a dead link.
func limitUnacknowledged(time.Duration) func(string, string, syscall.RawConn) error { return nil }
