package decode

import (
	"bytes"
	"encoding/json"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"harnessgateway/internal/corpus"
)

type printedFix struct {
	Time   string   `json:"time"`
	Lat    *float64 `json:"lat"`
	Lon    *float64 `json:"lon"`
	Speed  *float64 `json:"speed_mps"`
	Course *float64 `json:"course_deg"`
	Alt    *float64 `json:"alt_m"`
}

func parsePrintedFixes(t *testing.T, lines []byte) (fixes []printedFix) {
	t.Helper()
	for line := range bytes.Lines(lines) {
		var f printedFix
		if err := json.Unmarshal(line, &f); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		fixes = append(fixes, f)
	}
	return fixes
}

func nmeaFile(tb testing.TB, path string) []byte {
	tb.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	return data
}

func nmeaCorpus(tb testing.TB) []string {
	tb.Helper()
	logs, err := filepath.Glob(filepath.Join(corpus.Path(tb, "nmea"), "*.nmea"))
	if err != nil || len(logs) == 0 {
		tb.Fatalf("no logs in the corpus: %v", err)
	}
	return logs
}

func TestNMEACorpus(t *testing.T) {
	// The corpus's notes say where its oracle leaves out the first or last valid epoch.
	unlisted := map[string]struct{ first, last int }{
		"haicom-305N": {first: 1}, "ublox-zed-f9t-ubx_nmea_l5": {first: 1}, "ublox-zed-f9p-hpg": {first: 1},
		"beidou-bd": {first: 1}, "quectel-l76k-nmea": {last: 1},
	}
	for _, path := range nmeaCorpus(t) {
		stem := strings.TrimSuffix(path, ".nmea")
		t.Run(filepath.Base(stem), func(t *testing.T) {
			var out bytes.Buffer
			if err := NMEA(&out, io.Discard, path, bytes.NewReader(nmeaFile(t, path))); err != nil {
				t.Fatal(err)
			}
			got, want := parsePrintedFixes(t, out.Bytes()), parsePrintedFixes(t, nmeaFile(t, stem+".expected.jsonl"))
			extra := unlisted[filepath.Base(stem)]
			if n := len(want) + extra.first + extra.last; len(got) != n {
				t.Fatalf("%d fixes, want %d", len(got), n)
			}
			for i, w := range want {
				g := got[i+extra.first]
				if g.Time != w.Time {
					t.Fatalf("fix %d is at %s, want %s", i, g.Time, w.Time)
				}
				check := func(key string, got, want *float64, tolerance float64) {
					switch {
					case want == nil:
					case got == nil:
						t.Errorf("%s: no %s, want %v", w.Time, key, *want)
					case math.Abs(*got-*want) > tolerance:
						t.Errorf("%s: %s is %v, want %v", w.Time, key, *got, *want)
					}
				}
				check("lat", g.Lat, w.Lat, 1e-8)
				check("lon", g.Lon, w.Lon, 1e-8)
				check("speed_mps", g.Speed, w.Speed, 0.002)
				check("course_deg", g.Course, w.Course, 0.001)
				check("alt_m", g.Alt, w.Alt, 0.001)
			}
		})
	}
}
