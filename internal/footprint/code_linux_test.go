package footprint

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestOnlyWhatTheFileCanRestoreIsReleased(t *testing.T) {
	var smaps strings.Builder
	for i, m := range []struct {
		mode, file      string
		anonymous, swap int
	}{
		{"r-xp", "/opt/a b", 0, 0}, {"r--p", "/opt/a b", 4, 0}, {"r--p", "/opt/a b", 0, 4}, {"rw-p", "/opt/a b", 0, 0},
		{"r--p", "/other/opt/a b", 0, 0}, {"r--p", "", 0, 0}, {"r--p", "/opt/a b", 0, 0},
	} {
		fmt.Fprintf(&smaps, "%d000-%d000 %s 00000000 fe:00 7     %s\nAnonymous:  %d kB\nSwap:  %d kB\nVmFlags: rd mr\n", i+1, i+2, m.mode, m.file, m.anonymous, m.swap)
	}
	if got := unchanged(smaps.String(), "/opt/a b"); !slices.Equal(got, []span{{0x1000, 0x2000}, {0x7000, 0x8000}}) {
		t.Errorf("%x", got)
	}

	own, err := os.ReadFile("/proc/self/smaps")
	if exe, _ := os.Executable(); err != nil || unchanged(string(own), exe) == nil {
		t.Errorf("this process has no code to release: %v\n%s", err, own)
	}
	releaseCode()
}
