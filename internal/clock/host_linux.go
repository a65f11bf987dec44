package clock

import (
	"hash/fnv"
	"math/rand/v2"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Host returns this machine's clocks.
func Host() System {
	// Without /proc each start counts as a boot.
	boot := rand.Uint64()
	if id, err := os.ReadFile("/proc/sys/kernel/random/boot_id"); err == nil {
		h := fnv.New64a()
		h.Write(id)
		boot = h.Sum64()
	}
	return System{
		Boot: boot | 1,
		Wall: time.Now,
		Uptime: func() time.Duration {
			// unix.ClockGettime tells Go's scheduler, whose monitor thread then wakes for each batch of
			// frames, and costs more than they do. The call fails only for an unknown clock.
			var ts unix.Timespec
			_, _, _ = unix.RawSyscall(unix.SYS_CLOCK_GETTIME, unix.CLOCK_BOOTTIME, uintptr(unsafe.Pointer(&ts)), 0)
			return time.Duration(ts.Nano())
		},
		Synchronized: func() bool {
			var tx unix.Timex
			state, err := unix.Adjtimex(&tx)
			// chrony without rtcsync never clears the kernel's flag, but does lower the error bound
			// from the 16 s that a boot or a step leaves.
			return err == nil && (state != unix.TIME_ERROR || tx.Maxerror < 16_000_000)
		},
	}
}
