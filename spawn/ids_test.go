package spawn_test

import (
	"strings"
	"testing"

	"harnessgateway/spawn"
)

func TestNames(t *testing.T) {
	long := func(n int) string { return strings.Repeat("1", n) }
	for name, want := range map[string][2]bool{
		"Truck-17": {true, true}, "a_b.v1": {true, false}, long(64): {true, true}, long(65): {true, false}, long(128): {true, false},
		long(129): {}, "": {}, "-a": {}, ".a": {}, "a b": {}, "a/b": {}, "a\n": {}, "é": {},
	} {
		if got := [2]bool{spawn.ValidAgentType(name), spawn.ValidNode(name)}; got != want {
			t.Errorf("%q as a type and as a node: %v", name, got)
		}
	}
	for id, want := range map[string]string{
		"0_truck-1_a-1": "truck-1", long(16) + "_cloud_" + long(40): "cloud",
		long(17) + "_a_b": "", "1_a_" + long(41): "", "1x1_a_b": "", "_a_b": "", "1__b": "", "1_a_": "", "1_a": "", "1_a_b_c": "", "1_-a_b": "",
	} {
		if got, ok := spawn.NodeOf(id); got != want || ok != (want != "") {
			t.Errorf("%q: %q, %v", id, got, ok)
		}
	}
}
