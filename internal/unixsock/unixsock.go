// Package unixsock reaches a Unix socket however long its path is.
package unixsock

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
)

// maxPath is what a socket address holds on every system.
const maxPath = 103

// withShortPath names the socket through an open descriptor of its folder, where the path is too long.
func withShortPath[T any](path string, use func(path string) (T, error)) (none T, err error) {
	if len(path) <= maxPath {
		return use(path)
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return none, err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}

// Dial connects to the socket.
func Dial(ctx context.Context, path string) (net.Conn, error) {
	return withShortPath(path, func(path string) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", path) })
}

// Listen makes the socket, for the owner and the group, in place of one that nobody listens on.
func Listen(path string) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == os.ModeSocket {
		if conn, err := Dial(context.Background(), path); err == nil {
			conn.Close()
			return nil, fmt.Errorf("%s is in use by another process", path)
		}
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	return withShortPath(path, func(short string) (net.Listener, error) {
		l, err := net.ListenUnix("unix", &net.UnixAddr{Name: short, Net: "unix"})
		if err != nil {
			return nil, err
		}
		l.SetUnlinkOnClose(short == path)
		if err := os.Chmod(path, 0o660); err != nil {
			l.Close()
			return nil, err
		}
		return l, nil
	})
}
