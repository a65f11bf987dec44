// Package wait has the two ways in which a loop's rest ends: its time is up, or it is woken.
package wait

import (
	"context"
	"time"
)

// Sleep waits for d, and reports false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Wake tells the reader of c to look again, and never blocks. With room for one in c no call is
// missed, and those that come before the reader looks count as one.
func Wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
