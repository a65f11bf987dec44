package port

import (
	"io"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// Serial libraries take a port exclusively. Root ignores that, so the flag itself is checked.
func TestKilledReaderDoesNotLockThePTY(t *testing.T) {
	link := filepath.Join(t.TempDir(), "gnss")
	s := must(OpenPTY(link, 1))
	defer s.Close()
	reader := openReader(link)
	if err := unix.IoctlSetInt(int(reader.Fd()), unix.TIOCEXCL, 0); err != nil {
		t.Fatal(err)
	}
	reader.Close()
	locked := func() bool { return must(unix.IoctlGetInt(s.(*terminal).theirs, unix.TIOCGEXCL)) != 0 }
	before := locked()
	must(io.WriteString(s, "$epoch\r\n"))
	if !before || locked() {
		t.Errorf("locked before the next epoch: %v; after it: %v", before, locked())
	}
}
