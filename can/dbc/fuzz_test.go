package dbc

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"testing"
)

// FuzzParse checks that whatever loads can be decoded, alike by Decode and Raw, into valid JSON.
func FuzzParse(f *testing.F) {
	paths, _ := filepath.Glob("../../testdata/dbc/*.dbc")
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(text, []byte("\x01\x02\xff\x80\x00\x7f\x55\xaa\x01"))
	}
	f.Fuzz(func(t *testing.T, text, data []byte) {
		file, err := Parse("fuzz.dbc", bytes.NewReader(text))
		if err != nil {
			return
		}
		var index Index
		for _, m := range file.Messages {
			if index.Add(m, m.J1939); index.Lookup(m.ID, m.Extended) != m {
				t.Fatalf("message %s is not found by its ID", m.Name)
			}
			values := m.Decode(nil, data)
			for _, s := range m.Signals {
				raw, ok := s.Raw(data)
				if decoded := len(values) > 0 && values[0].Signal == s; decoded != ok {
					t.Fatalf("%s: Decode has it: %v, Raw has it: %v", s.Name, decoded, ok)
				}
				if !ok {
					continue
				}
				if slow, _ := s.readBits(data); raw != slow || raw != values[0].Raw {
					t.Fatalf("%s: Raw %#x, Decode %#x, bit by bit %#x", s.Name, raw, values[0].Raw, slow)
				}
				if a, b := values[0].Physical, s.Physical(raw); a != b && !math.IsNaN(b) {
					t.Fatalf("%s: Decode %v, Physical %v", s.Name, a, b)
				}
				if text := s.AppendPhysical(nil, raw); !json.Valid(text) {
					t.Fatalf("%s: %q is not JSON", s.Name, text)
				}
				s.Label(raw)
				s.Encode(bytes.Clone(data), values[0].Physical)
				values = values[1:]
			}
		}
	})
}
