package j1939

import (
	"slices"
	"testing"
	"time"

	"harnessgateway/can"
)

// FuzzTransport plays a script of frames, ten bytes each: kind and addresses, delay and length, data.
// Every announced transfer must end as a message of its size, as a count, or still be open.
func FuzzTransport(f *testing.F) {
	f.Add([]byte("\x06\x08\x20\x0a\x00\x02\xff\xca\xfe\x00" + "\x07\x08\x01\x04\xff\x6e\x00\x00\x01\x64" + "\x07\x08\x02\x00\x01\x03\xff\xff\xff\xff"))
	f.Add([]byte("\x02\x08\x10\x09\x00\x02\xff\x00\xef\x00" + "\x08\x08\x11\x02\x01\xff\xff\x00\xef\x00" + "\x03\x08\x011234567" + "\x03\x08\x0289-----"))
	f.Fuzz(func(t *testing.T, script []byte) {
		if faults, ok := ParseDM1(script); ok && 2+4*len(faults.DTCs) > len(script) {
			t.Fatalf("%d codes in %d bytes", len(faults.DTCs), len(script))
		}
		var (
			r                 Reassembler
			now               time.Duration
			announced, joined uint64
			sizes             = map[uint32]int{}
		)
		for step := range slices.Chunk(script[:len(script)/10*10], 10) {
			addresses := uint32([]byte{0, 1, 2, everyone}[step[0]>>1&3])<<8 | uint32(step[0]>>3)
			pgn := []uint32{pgnConnection, pgnData}[step[0]&1]
			frame := can.Frame{ID: pgn<<8 | addresses, Flags: can.Extended, Len: min(step[1]&15, 8)}
			copy(frame.Data[:], step[2:])
			now += time.Duration(step[1]>>4) * 100 * time.Millisecond
			if pgn == pgnConnection && frame.Len == 8 && (step[2] == announce || step[2] == requestToSend) {
				announced++
				sizes[addresses] = int(step[3]) | int(step[4])<<8
			}
			if id, data, done := r.Add(now, &frame); done {
				joined++
				if len(data) != sizes[addresses] || Source(id) != Source(frame.ID) || id > can.MaxExtendedID {
					t.Fatalf("message %08X of %d bytes, announced by %04X with %d", id, len(data), addresses, sizes[addresses])
				}
				ParseDM1(data)
			}
		}
		if open := uint64(len(r.transfers)); open > maxTransfers || announced != joined+r.Aborted()+open {
			t.Fatalf("%d announced, but %d joined, %d aborted and %d open", announced, joined, r.Aborted(), open)
		}
	})
}
