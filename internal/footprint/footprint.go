// Package footprint keeps down the memory of a daemon that is mostly calm and shares a small board.
package footprint

import (
	"context"
	"time"
)

// starting is about how long a start takes, with its first connection.
const starting = 3 * time.Second

// Tend paces the garbage collector until ctx ends, and lets go of the start's code once.
func Tend(ctx context.Context) {
	time.AfterFunc(starting, releaseCode)
	pace(ctx)
}
