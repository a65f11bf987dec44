//go:build system

package main

import (
	"os/exec"
	"strings"
	"testing"
)

func TestSystemMakeDemo(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "make", "-C", "../..", "demo").CombinedOutput()
	t.Logf("\n%s", out)
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"its page at http://127.0.0.1:", "make demo STAY=1", "kill -9", "8 of 8  tasks that an offline replay", "5 of 5  light tasks", "4 of 4  heavy tasks", "1 of 1  workflow runs"} {
		if !strings.Contains(string(out), want) {
			t.Errorf("the demo does not say %q", want)
		}
	}
}
