//go:build !linux

package port

import "errors"

const (
	ptyPrefix   = "/dev/ttys"
	ioctlUnread = 0x4004667f // FIONREAD
)

func linkKind(string) (string, error) {
	return "", errors.New("CAN interfaces need Linux; write to a log or a FIFO with --log")
}
