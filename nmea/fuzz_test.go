package nmea

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
)

// sealed writes each body as a sentence, with its checksum.
func sealed(bodies ...string) string {
	var b strings.Builder
	for _, body := range bodies {
		var sum byte
		for _, c := range []byte(body) {
			sum ^= c
		}
		fmt.Fprintf(&b, "$%s*%02X\r\n", body, sum)
	}
	return b.String()
}

func readAll(r io.Reader) (fixes []Fix) {
	rd := NewReader(r)
	for f, err := rd.Read(); err == nil; f, err = rd.Read() {
		fixes = append(fixes, f)
	}
	return fixes
}

func FuzzReader(f *testing.F) {
	bodies := []string{
		"GNGGA,235959.50,5130.0000,N,00007.5000,W,4,12,0.8,35.5,M,47.0,M,,",
		"GNRMC,235959.50,A,5130.0000,N,00007.5000,W,10.0,90.0,311226,,,R,V",
		"GNVTG,90.0,T,,M,10.0,N,18.5,K,A", "GNGSA,A,3,01,02,03,04,,,,,,,,,1.5,0.8,1.2,1",
		"GPGSV,1,1,02,01,40,083,46,02,17,308,41,1", "GNGST,235959.50,1.0,2.0,1.0,0.0,3.0,4.0,6.0",
		"GNZDA,235960,31,12,2026,00,00", "HEHDT,91.5,T", "GNGLL,5130.0000,N,00007.5000,W,000000,A,A",
		"GNGNS,000001,5130.0000,N,00007.5000,W,NAD,14,0.8,35.5,47.0,,,V", "GPRMC,,V,,,,,,,,,,N",
	}
	f.Add([]byte(strings.Join(bodies, "\n")))
	f.Add([]byte("# log\n" + sealed(bodies[:2]...) + "\xb5\x62\x01$\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		// The second form gets mutations past the checksum.
		for _, input := range [][]byte{data, []byte(sealed(strings.Split(string(data), "\n")...))} {
			fixes := readAll(bytes.NewReader(input))
			if again := readAll(iotest.OneByteReader(bytes.NewReader(input))); !reflect.DeepEqual(fixes, again) {
				t.Fatalf("read at once: %v\nbyte by byte: %v", fixes, again)
			}
			live := decoder{assembler: assembler{cycle: newCycle(), publish: func(f Fix) { fixes = append(fixes, f) }}}
			for line := range bytes.Lines(input) {
				if live.write(line, live.scanner.began); len(line)%3 == 0 {
					live.assembler.silence()
				}
			}
			for _, f := range fixes {
				if !(math.Abs(f.Lat) <= 90 && math.Abs(f.Lon) <= 180 && f.Speed.Value >= 0 && f.Course.Value <= 360) ||
					math.IsInf(f.Speed.Value+f.Altitude.Value+f.Accuracy.Value, 0) || f.Quality == "" || f.Time.Year() < 1969 {
					t.Fatalf("impossible fix: %+v", f)
				}
			}
		}
	})
}
