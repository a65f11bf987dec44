package survey

import (
	"encoding/binary"
	"math"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Links lists the CAN interfaces, in the kernel's order. It asks netlink itself, since einride's
// candevice never fills in a controller's state. A system that cannot list them has none to read.
func Links() (links []Link) {
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return nil
	}
	defer conn.Close()
	all, _ := conn.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.RTM_GETLINK, Flags: netlink.Request | netlink.Dump}, Data: make([]byte, unix.SizeofIfInfomsg),
	})
	for _, m := range all {
		var head unix.IfInfomsg
		if _, err := binary.Decode(m.Data, binary.NativeEndian, &head); err != nil || head.Type != unix.ARPHRD_CAN {
			continue
		}
		top := attributes(m.Data[unix.SizeofIfInfomsg:])
		info := attributes(top[unix.IFLA_LINKINFO])
		l := Link{Name: unix.ByteSliceToString(top[unix.IFLA_IFNAME]), Up: head.Flags&unix.IFF_UP != 0}
		switch unix.ByteSliceToString(info[unix.IFLA_INFO_KIND]) {
		case "vcan", "vxcan":
			l.Virtual = true
		case "can":
			settings := attributes(info[unix.IFLA_INFO_DATA])
			state := word(settings[unix.IFLA_CAN_STATE], 0)
			l.BusOff, l.Passive = state == unix.CAN_STATE_BUS_OFF, state == unix.CAN_STATE_ERROR_PASSIVE
			l.ListenOnly = word(settings[unix.IFLA_CAN_CTRLMODE], 1)&unix.CAN_CTRLMODE_LISTENONLY != 0
			if rate := word(settings[unix.IFLA_CAN_BITTIMING], 0); rate != math.MaxUint32 { // slcan's "set by slcand"
				l.Bitrate = rate
			}
		}
		links = append(links, l)
	}
	return links
}

func attributes(data []byte) map[uint16][]byte {
	byType := map[uint16][]byte{}
	list, _ := netlink.UnmarshalAttributes(data) // the kernel's are well formed
	for _, a := range list {
		byType[a.Type&^netlink.Nested] = a.Data
	}
	return byType
}

// word returns the ith field of a struct of 32-bit numbers, or 0 if the driver gave none.
func word(data []byte, i int) uint32 {
	if len(data) < 4*(i+1) {
		return 0
	}
	return binary.NativeEndian.Uint32(data[4*i:])
}
