package survey

import (
	"net"
	"os"
	"strings"
)

// Link is a CAN interface as the kernel has it.
type Link struct {
	Name       string
	Up         bool
	Virtual    bool   // it has no controller, so the rest does not apply
	Bitrate    uint32 // 0 if it is not set, or the driver does not tell
	ListenOnly bool
	BusOff     bool
	Passive    bool // the controller has counted so many errors that it no longer signals them
}

// Links lists the CAN interfaces, in the kernel's order.
func Links() (links []Link) {
	const arphrdCAN = "280"
	all, _ := net.Interfaces() // a system that cannot list them has none to read
	for _, iface := range all {
		if kind, _ := os.ReadFile("/sys/class/net/" + iface.Name + "/type"); strings.TrimSpace(string(kind)) == arphrdCAN {
			link := Link{Name: iface.Name, Up: iface.Flags&net.FlagUp != 0}
			link.askDriver()
			links = append(links, link)
		}
	}
	return links
}
