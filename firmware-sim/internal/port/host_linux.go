package port

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	ptyPrefix   = "/dev/pts/"
	ioctlUnread = unix.TIOCINQ
)

// linkKind returns an interface's type as `ip -details link` shows it, or "" if it has none.
// Sysfs would not do: it lists a serial adapter to a real bus (slcan) as virtual too.
func linkKind(name string) (string, error) {
	dump, err := syscall.NetlinkRIB(syscall.RTM_GETLINK, syscall.AF_UNSPEC)
	if err != nil {
		return "", fmt.Errorf("list interfaces: %w", err)
	}
	links, err := syscall.ParseNetlinkMessage(dump)
	if err != nil {
		return "", fmt.Errorf("list interfaces: %w", err)
	}
	for _, link := range links {
		if link.Header.Type != syscall.RTM_NEWLINK {
			continue
		}
		attrs := link.Data[syscall.SizeofIfInfomsg:]
		if text(attribute(attrs, unix.IFLA_IFNAME)) == name {
			return text(attribute(attribute(attrs, unix.IFLA_LINKINFO), unix.IFLA_INFO_KIND)), nil
		}
	}
	return "", fmt.Errorf("there is no interface %[1]s; to make a virtual one: sudo ip link add %[1]s up type vcan", name)
}

func text(b []byte) string { return string(bytes.TrimRight(b, "\x00")) }

// attribute finds a value in a list of netlink attributes. The standard library cannot nest.
func attribute(attrs []byte, kind uint16) []byte {
	for len(attrs) >= unix.SizeofRtAttr {
		size := int(binary.NativeEndian.Uint16(attrs))
		if size < unix.SizeofRtAttr || size > len(attrs) {
			break
		}
		if binary.NativeEndian.Uint16(attrs[2:])&^unix.NLA_F_NESTED == kind {
			return attrs[unix.SizeofRtAttr:size]
		}
		attrs = attrs[min((size+3)&^3, len(attrs)):]
	}
	return nil
}
