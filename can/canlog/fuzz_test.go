package canlog

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"harnessgateway/can"
)

// FuzzReader checks that reading ends, and that each frame read is one that can be written and read again.
func FuzzReader(f *testing.F) {
	paths, _ := filepath.Glob("../../testdata/logs/*")
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(text)
	}
	f.Add([]byte("base dec timestamps relative\n0.5 1 291x Rx d 2 1 255\n0.1 1 ErrorFrame\n"))
	f.Add([]byte("(000.000000) can0 20000004 [8] 00 04 00 00 00 00 00 00 ERRORFRAME\n\tbus-error\n(000.1) can0 1 {F} remote request\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		r := NewReader(bytes.NewReader(text), "fuzz")
		for {
			var rec, again can.Record
			if err := r.Read(&rec); err != nil {
				if _, goesOn := errors.AsType[*LineError](err); goesOn {
					continue
				}
				return
			}
			if rec.Len > can.MaxLen || rec.Len > can.MaxClassicLen && !rec.Is(can.FD) || rec.ID > can.MaxExtendedID {
				t.Fatalf("impossible frame %+v", rec.Frame)
			}
			line := []byte("(1.0) can0 " + rec.Frame.String())
			if err := new(Reader).parse(line, &again); err != nil || again.Frame != rec.Frame {
				t.Fatalf("%+v is written as %s and read as %+v, %v", rec.Frame, line, again.Frame, err)
			}
		}
	})
}
