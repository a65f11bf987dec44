package footprint

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// releaseCode unmaps the pages of the executable that have been touched so far. Those that only
// the start needed then stay in the page cache, where the kernel takes them first when memory is
// short; the others come back from there as they are used.
func releaseCode() {
	exe, err := os.Executable()
	if err != nil {
		return
	}
	smaps, _ := os.ReadFile("/proc/self/smaps") // without it, the pages just stay
	for _, s := range unchanged(string(smaps), exe) {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, s.from, s.to-s.from, unix.MADV_DONTNEED) // likewise
	}
}

type span struct{ from, to uintptr }

// unchanged returns the mappings that are, and will stay, the same as their file. One that the
// loader has relocated, as in a position-independent build, would lose its changes.
func unchanged(smaps, file string) (spans []span) {
	var s span
	for line := range strings.Lines(smaps) {
		switch words := strings.Fields(line); {
		case len(words) < 2:
		case !strings.HasSuffix(words[0], ":"):
			_, err := fmt.Sscanf(words[0], "%x-%x", &s.from, &s.to)
			if err != nil || strings.Contains(words[1], "w") || !strings.HasSuffix(line, " "+file+"\n") {
				s = span{}
			}
		case (words[0] == "Anonymous:" || words[0] == "Swap:") && words[1] != "0":
			s = span{}
		case words[0] == "VmFlags:" && s != span{}: // a mapping's last line
			spans = append(spans, s)
		}
	}
	return spans
}
