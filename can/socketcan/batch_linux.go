package socketcan

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"harnessgateway/can"
)

// batch is the memory that recvmmsg fills.
type batch struct {
	headers  [batchSize]mmsghdr
	vectors  [batchSize]unix.Iovec
	controls [batchSize]control
	frames   [batchSize][fdSize]byte
}

type mmsghdr struct {
	unix.Msghdr
	size uint32
}

// control is the ancillary data that a Conn asks for, in the kernel's order. Go pads the fields as
// CMSG_ALIGN does, for either word size. The second part is left out while nothing was dropped.
type control struct {
	stampHeader unix.Cmsghdr
	sec, nsec   uint // C longs; unsigned, so that a 32-bit board reads right beyond 2038
	dropsHeader unix.Cmsghdr
	drops       uint32
}

const controlSize = int(unsafe.Sizeof(control{}))

func newBatch() *batch {
	b := new(batch)
	for i := range b.headers {
		b.vectors[i].Base = &b.frames[i][0]
		b.vectors[i].SetLen(fdSize)
		h := &b.headers[i]
		h.Iov = &b.vectors[i]
		h.SetIovlen(1)
		h.Control = (*byte)(unsafe.Pointer(&b.controls[i]))
		h.SetControllen(controlSize)
	}
	return b
}

// receive takes up to limit frames. The call cannot block, so it need not involve Go's scheduler.
func (b *batch) receive(fd, limit int) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVMMSG, uintptr(fd), uintptr(unsafe.Pointer(&b.headers)),
		uintptr(limit), unix.MSG_DONTWAIT, 0, 0)
	return int(n), errno
}

// decode fills rec from slot i and readies the slot for reuse. It returns the kernel's drop
// counter if the frame carries it.
func (b *batch) decode(i int, rec *can.Record) (drops uint32, ok bool) {
	h, c := &b.headers[i], &b.controls[i]
	unmarshal(&rec.Frame, b.frames[i][:h.size])
	rec.Time = time.Unix(int64(c.sec), int64(c.nsec))
	ok = uintptr(h.Controllen) > unsafe.Offsetof(c.drops)
	h.SetControllen(controlSize)
	return c.drops, ok
}
