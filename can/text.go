package can

import "strconv"

// errorBit marks an error frame in the identifier that candump prints and the kernel sends.
const errorBit = 1 << 29

// String returns the frame as candump logs it and cansend takes it: 123#1122, 18FEF100#R8, 123##1AABB.
func (f Frame) String() string { return string(f.appendText(nil)) }

// String returns the record as a line of a candump log, without the line's end.
func (r Record) String() string { return string(r.Append(nil)) }

// Append appends what String returns. A record with no time, or one before 1970, is written at time 0.
func (r *Record) Append(b []byte) []byte {
	micros := max(r.Time.UnixMicro(), 0)
	b = append(b, '(')
	b = appendPadded(b, micros/1e6, 10)
	b = append(b, '.')
	b = appendPadded(b, micros%1e6, 6)
	b = append(b, ") "...)
	b = append(b, r.Bus...)
	b = append(b, ' ')
	return r.appendText(b)
}

func (f *Frame) appendText(b []byte) []byte {
	switch {
	case f.Is(Error):
		b = appendHex(b, f.ID|errorBit, 8)
	case f.Is(Extended):
		b = appendHex(b, f.ID, 8)
	default:
		b = appendHex(b, f.ID, 3)
	}
	b = append(b, '#')
	switch {
	case f.Is(Remote):
		b = append(b, 'R')
		if f.Len > 0 {
			b = appendHex(b, uint32(f.Len), 1)
		}
	case f.Is(FD):
		flags := byte('0')
		if f.Is(BRS) {
			flags |= 1
		}
		if f.Is(ESI) {
			flags |= 2
		}
		b = append(b, '#', flags)
	}
	for _, c := range f.Payload() {
		b = appendHex(b, uint32(c), 2)
	}
	return b
}

func appendHex(b []byte, v uint32, digits int) []byte {
	for shift := 4 * (digits - 1); shift >= 0; shift -= 4 {
		b = append(b, "0123456789ABCDEF"[v>>shift&0xF])
	}
	return b
}

func appendPadded(b []byte, v int64, width int) []byte {
	var buf [20]byte
	digits := strconv.AppendInt(buf[:0], v, 10)
	for range width - len(digits) {
		b = append(b, '0')
	}
	return append(b, digits...)
}
