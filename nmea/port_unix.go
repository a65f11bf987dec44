//go:build unix

package nmea

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"syscall"

	"go.bug.st/serial"
	"golang.org/x/sys/unix"
)

// withCloseOnExec keeps child processes from inheriting the port, which would let them write to
// it and hold it busy after an unplugging. The serial library opens the port and a pipe without
// O_CLOEXEC and hides their descriptors, so they are found as the inheritable ones that are new.
// ForkLock keeps a child from starting meanwhile.
func withCloseOnExec(open func() (serial.Port, error)) (serial.Port, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	before, err := inheritable()
	if err != nil {
		return nil, err
	}
	p, err := open()
	if err != nil {
		return nil, err
	}
	after, err := inheritable()
	if err != nil {
		p.Close()
		return nil, err
	}
	for fd, file := range after {
		if before[fd] != file {
			unix.CloseOnExec(fd)
		}
	}
	return p, nil
}

// fileID tells apart two files that have had the same descriptor.
type fileID struct{ device, inode uint64 }

func inheritable() (map[int]fileID, error) {
	dir, err := os.Open(descriptorDir())
	if err != nil {
		return nil, fmt.Errorf("cannot list open files: %s", err.Error()) // not the device's own ErrNotExist
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	files := map[int]fileID{}
	for _, name := range names {
		fd, _ := strconv.Atoi(name)
		var st unix.Stat_t
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 && unix.Fstat(fd, &st) == nil {
			files[fd] = fileID{uint64(st.Dev), st.Ino} //nolint:unconvert // Dev's type differs between systems
		}
	}
	return files, err
}

func descriptorDir() string {
	if runtime.GOOS == "linux" {
		return "/proc/self/fd" // a small board may have no /dev/fd
	}
	return "/dev/fd"
}
