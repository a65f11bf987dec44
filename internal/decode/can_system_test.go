//go:build system

package decode

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// BenchmarkCANBesideLog2long compares the best pass of each over one file, with the output discarded.
func BenchmarkCANBesideLog2long(b *testing.B) {
	dbcPaths, log := millionLines(b)
	path := filepath.Join(b.TempDir(), "drive.log")
	if err := os.WriteFile(path, log, 0o600); err != nil {
		b.Fatal(err)
	}
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		b.Fatal(err)
	}
	defer null.Close()
	timed := func(run func(log *os.File) error) time.Duration {
		f, err := os.Open(path)
		if err != nil {
			b.Fatal(err)
		}
		defer f.Close()
		start := time.Now()
		if err := run(f); err != nil {
			b.Fatalf("%v (log2long needs: apt-get install can-utils)", err)
		}
		return time.Since(start)
	}
	ours, theirs := time.Hour, time.Hour
	for b.Loop() {
		ours = min(ours, timed(func(log *os.File) error { return CAN(null, io.Discard, dbcPaths, path, log, false) }))
		theirs = min(theirs, timed(func(log *os.File) error {
			cmd := exec.CommandContext(b.Context(), "log2long")
			cmd.Stdin, cmd.Stdout = log, null
			return cmd.Run()
		}))
	}
	b.ReportMetric(ours.Seconds(), "decode-s")
	b.ReportMetric(theirs.Seconds(), "log2long-s")
	b.ReportMetric(float64(theirs)/float64(ours), "times-as-fast")
}
