package survey

import (
	"go.einride.tech/can/pkg/candevice"
	"golang.org/x/sys/unix"
)

// askDriver adds nothing for a driver without netlink settings, such as slcan before Linux 6.0.
func (l *Link) askDriver() {
	dev, err := candevice.New(l.Name)
	if err != nil {
		return
	}
	info, err := dev.Info()
	if err != nil {
		return
	}
	l.Virtual = info.Type == candevice.VcanLinkType || info.Type == candevice.VxcanLinkType
	l.Bitrate, l.ListenOnly = info.BitTiming.Bitrate, info.CtrlMode.Flags&unix.CAN_CTRLMODE_LISTENONLY != 0
	l.BusOff, l.Passive = info.State == unix.CAN_STATE_BUS_OFF, info.State == unix.CAN_STATE_ERROR_PASSIVE
	if l.Bitrate == 1<<32-1 { // slcan's "set by slcand"
		l.Bitrate = 0
	}
}
