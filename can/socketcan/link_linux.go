package socketcan

import (
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/mdlayher/netlink"
	"go.einride.tech/can/pkg/candevice"
	"golang.org/x/sys/unix"
)

func findLink(iface string) (*net.Interface, error) {
	links, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	for i := range links {
		if links[i].Name == iface {
			return &links[i], nil
		}
	}
	return nil, ErrAbsent
}

// hasCarrier is false for a controller that is bus-off.
func hasCarrier(iface string) bool {
	link, err := findLink(iface)
	return err == nil && link.Flags&net.FlagRunning != 0
}

// setUpLink gives the interface the wanted settings and brings it up. One that is already so is
// left alone, which needs no privilege. It is never brought up with other settings than these.
func setUpLink(iface string, bitrate uint32, listenOnly bool) error {
	link, err := findLink(iface)
	if err != nil {
		return err
	}
	dev, err := candevice.New(iface)
	if err != nil {
		return err
	}
	info, err := dev.Info()
	if err != nil {
		return err
	}
	// A virtual interface has no controller: no bit timing, and no acknowledgements to suppress.
	virtual := info.Type == candevice.VcanLinkType || info.Type == candevice.VxcanLinkType
	setBitrate := !virtual && bitrate != 0 && !sameBitrate(info.BitTiming.Bitrate, bitrate)
	setListenOnly := !virtual && listenOnly && info.CtrlMode.Flags&unix.CAN_CTRLMODE_LISTENONLY == 0
	if link.Flags&net.FlagUp != 0 {
		if !setBitrate && !setListenOnly {
			return nil
		}
		if err := dev.SetDown(); err != nil {
			return explain(err)
		}
	}
	if setBitrate { // first: the next call sends the current bitrate too, and zero is refused
		if err := dev.SetBitrate(bitrate); err != nil {
			return explain(err)
		}
	}
	if setListenOnly {
		if err := dev.SetListenOnlyMode(true); err != nil {
			return explain(err)
		}
	}
	return explain(dev.SetUp())
}

// sameBitrate allows for the kernel reporting the nearest rate that the controller's clock gives.
func sameBitrate(have, want uint32) bool { return max(have, want)-min(have, want) <= want/100 }

// restartLink takes a controller out of bus-off.
func restartLink(iface string) error {
	dev, err := candevice.New(iface)
	if err != nil {
		return err
	}
	if err := dev.SetDown(); err != nil {
		return explain(err)
	}
	return explain(dev.SetUp())
}

func explain(err error) error {
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("%w (this needs CAP_NET_ADMIN)", err)
	}
	return err
}

// watchLinks signals changed after any interface changes, until stop is called.
func watchLinks(changed chan<- struct{}) (stop func(), err error) {
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, &netlink.Config{Groups: unix.RTMGRP_LINK})
	if err != nil {
		return nil, err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		for {
			// An overflow means that there were many changes, and one signal serves for all.
			if _, err := conn.Receive(); err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
			select {
			case changed <- struct{}{}:
			default:
			}
		}
	}()
	return func() {
		conn.Close()
		<-done
	}, nil
}
