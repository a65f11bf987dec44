package vm

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"
)

// Arch is an instruction set that the machine runs.
type Arch string

// The instruction sets.
const (
	ARM64 Arch = "arm64"
	ARMv7 Arch = "armv7"
)

// Build cross-compiles a main package, given by import path, and returns the program's file.
func Build(tb testing.TB, arch Arch, pkg string) string {
	tb.Helper()
	return compile(tb, arch.env(), pkg, "build")
}

// BuildTest is Build for a package's tests, those with the system tag included.
func BuildTest(tb testing.TB, arch Arch, pkg string) string {
	tb.Helper()
	return compile(tb, arch.env(), pkg, "test", "-c", "-vet=off", "-tags=system")
}

func (a Arch) env() []string {
	if a == ARMv7 {
		return []string{"GOOS=linux", "GOARCH=arm", "GOARM=7"}
	}
	return []string{"GOOS=linux", "GOARCH=" + string(a)}
}

func compile(tb testing.TB, env []string, pkg string, verb ...string) string {
	tb.Helper()
	file := filepath.Join(tb.TempDir(), path.Base(pkg))
	cmd := exec.Command("go", append(verb, "-trimpath", "-ldflags=-s -w", "-o", file, pkg)...)
	cmd.Env = append(append(os.Environ(), "CGO_ENABLED=0"), env...)
	if _, err := output(cmd); err != nil {
		tb.Fatal(err)
	}
	return file
}

// output runs a host command. Its error includes what the command complained of.
func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, &stderr)
	}
	return string(out), nil
}
