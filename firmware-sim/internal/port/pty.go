package port

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// terminal is a pseudo-terminal that stands for a receiver's serial port.
type terminal struct {
	link           string
	master, slave  *os.File
	ours, theirs   int // their descriptors, which do not block
	backlog, limit int // writes since the reader was last up to date
	lost           uint64
}

// OpenPTY makes a pseudo-terminal and a symbolic link to it, which Close removes. Once keep writes
// lie unread they are discarded, so that a reader that comes late gets no old positions.
func OpenPTY(link string, keep int) (Stream, error) {
	if _, err := os.Lstat(link); err == nil {
		// Only a link such as a killed run leaves is replaced.
		target, _ := os.Readlink(link)
		if !strings.HasPrefix(target, ptyPrefix) {
			return nil, fmt.Errorf("%s exists and is not a link to a pseudo-terminal", link)
		}
		if err := os.Remove(link); err != nil {
			return nil, err
		}
	}
	master, slave, err := pty.Open()
	if err != nil {
		return nil, fmt.Errorf("open a pseudo-terminal: %w", err)
	}
	t := &terminal{link: link, master: master, slave: slave, ours: int(master.Fd()), theirs: int(slave.Fd()), limit: keep}
	_, err = term.MakeRaw(t.theirs)
	if err = errors.Join(err, unix.SetNonblock(t.ours, true), unix.SetNonblock(t.theirs, true)); err == nil {
		err = os.Symlink(slave.Name(), link)
	}
	if err != nil {
		return nil, errors.Join(err, master.Close(), slave.Close())
	}
	return t, nil
}

func (t *terminal) Flush() error { return nil }
func (t *terminal) Lost() uint64 { return t.lost }

func (t *terminal) Write(p []byte) (int, error) {
	// A real port's exclusive mode ends when its reader dies. A pty's would lock out the next one.
	if err := unix.IoctlSetInt(t.theirs, unix.TIOCNXCL, 0); err != nil {
		return 0, &os.PathError{Op: "unlock", Path: t.link, Err: err}
	}
	drain(t.ours) // commands to the receiver, which it ignores
	if unread, _ := unix.IoctlGetInt(t.theirs, ioctlUnread); unread == 0 {
		t.backlog = 0
	} else if t.backlog >= t.limit {
		t.lost += drain(t.theirs)
		t.backlog = 0
	}
	t.backlog++
	n, _ := unix.Write(t.ours, p) // what did not fit is counted
	t.lost += lines(p[max(n, 0):])
	return len(p), nil
}

func (t *terminal) Close() error {
	var err error
	if target, _ := os.Readlink(t.link); target == t.slave.Name() {
		err = os.Remove(t.link)
	}
	return errors.Join(err, t.master.Close(), t.slave.Close())
}

// drain discards a terminal's buffer, and returns how many lines it held.
func drain(fd int) uint64 {
	var buf [4096]byte
	n, _ := unix.Read(fd, buf[:]) // fails when there is nothing
	return lines(buf[:max(n, 0)])
}

func lines(p []byte) uint64 { return uint64(bytes.Count(p, []byte("\n"))) }
