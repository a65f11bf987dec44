package footprint

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// calmPercent also lowers the collector's floor, from 4 MiB to 1.
	calmPercent = 25
	// busyCycles in one second are more than the bursts of a few firings cause.
	busyCycles = 10
	// busyRoom is the garbage that a small heap may gather under load.
	busyRoom = 8 << 20
	// A daemon is calm again once it allocates under calmBytes in a busyRound.
	busyRound = 2 * time.Second
	calmBytes = 8 << 20
)

// pace keeps the heap close to what is live while little is allocated, and gives it room while
// collections would take much CPU. It returns when ctx ends, or at once if the user has set GOGC or
// GOMEMLIMIT. While the daemon is calm it wakes only after a collection.
func pace(ctx context.Context) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	defer debug.SetGCPercent(debug.SetGCPercent(calmPercent))
	for {
		if debug.FreeOSMemory(); !awaitLoad(ctx) {
			return
		}
		serveLoad(ctx)
		debug.SetGCPercent(calmPercent)
	}
}

// collected is closed after the next collection.
func collected() <-chan struct{} {
	c := make(chan struct{})
	// With a pointer in it, the object shares its allocation with no other.
	runtime.AddCleanup(new(*byte), func(c chan struct{}) { close(c) }, c)
	return c
}

// awaitLoad reports false if ctx ends first.
func awaitLoad(ctx context.Context) bool {
	var cycles [busyCycles]time.Time // a ring of the latest
	for i := 0; ; i = (i + 1) % busyCycles {
		select {
		case <-collected():
		case <-ctx.Done():
			return false
		}
		if time.Since(cycles[i]) < time.Second {
			return true
		}
		cycles[i] = time.Now()
	}
}

// serveLoad looks again after each collection, since one large task can multiply what is live.
func serveLoad(ctx context.Context) {
	rounds := time.NewTicker(busyRound)
	defer rounds.Stop()
	for percent, allocated := 0, read(allocs); ; {
		if want := busyPercent(read(live)); want != percent {
			percent = want
			debug.SetGCPercent(percent) // which stops the world
		}
		select {
		case <-collected():
		case <-rounds.C:
			before := allocated
			if allocated = read(allocs); allocated-before < calmBytes {
				return
			}
		case <-ctx.Done():
			return
		}
	}
}

// busyPercent is Go's usual 100 for a large heap. The upper bound is for the floor, which grows with it.
func busyPercent(live uint64) int { return 100 * int(min(max(busyRoom/max(live, 1), 1), 3)) }

const (
	allocs = "/gc/heap/allocs:bytes"
	live   = "/gc/heap/live:bytes"
)

func read(name string) uint64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
