//go:build system && linux

package kernel

import (
	"bytes"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"harnessgateway/can"
	"harnessgateway/can/j1939"
	"harnessgateway/can/socketcan"
)

// kernelSocket opens a socket of one of the kernel's own CAN protocols, and gives vcan0's index.
func kernelSocket(t *testing.T, protocol int) (fd, index int) {
	t.Helper()
	link, err := net.InterfaceByName("vcan0")
	must(t, err)
	fd, err = unix.Socket(unix.AF_CAN, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, protocol)
	must(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	return fd, link.Index
}

func TestReassemblesTheKernelsJ1939(t *testing.T) {
	const engine, brakes, tool, everyone, anyPGN = 0x00, 0x0B, 0xF9, 0xFF, 0x40000
	nodes, index := map[uint8]int{}, 0
	for _, address := range []uint8{engine, brakes, tool} {
		nodes[address], index = kernelSocket(t, unix.CAN_J1939)
		must(t, unix.SetsockoptInt(nodes[address], unix.SOL_SOCKET, unix.SO_BROADCAST, 1))
		must(t, unix.Bind(nodes[address], &unix.SockaddrCANJ1939{Ifindex: index, Addr: address, PGN: anyPGN}))
	}
	c := open(t, socketcan.Options{Filters: j1939.TransportFilters()})

	type key struct {
		from uint8
		pgn  uint32
	}
	want := map[key][]byte{}
	random := rand.NewChaCha8([32]byte{})
	// The nodes send at the same time, so their packets interleave.
	for _, m := range []struct {
		key
		to   uint8
		size int
	}{
		{key{engine, j1939.DM1}, everyone, 14},
		{key{brakes, j1939.DM1}, everyone, 62},
		{key{engine, 0xEF00}, tool, 1785},
		{key{brakes, 0xEF00}, tool, 9},
		{key{tool, 0x1EF00}, engine, 700},
	} {
		want[m.key] = make([]byte, m.size)
		_, _ = random.Read(want[m.key]) // never fails
		must(t, unix.Sendto(nodes[m.from], want[m.key], 0, &unix.SockaddrCANJ1939{Ifindex: index, Addr: m.to, PGN: m.pgn}))
	}

	var r j1939.Reassembler
	for start := time.Now(); len(want) > 0; {
		rec := read(t, c, 1)[0]
		if id, data, done := r.Add(rec.Time.Sub(start), &rec.Frame); done {
			k := key{j1939.Source(id), j1939.PGN(id)}
			if !bytes.Equal(data, want[k]) || id > can.MaxExtendedID {
				t.Fatalf("%X gave\n%X, want\n%X", id, data, want[k])
			}
			delete(want, k)
		}
	}
	if r.Aborted() != 0 {
		t.Errorf("%d transfers were aborted", r.Aborted())
	}
}
