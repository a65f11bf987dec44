//go:build system && linux

package system

import (
	"strings"
	"testing"

	"harnessgateway/firmware-sim/vm"
)

const kernelTests = "harnessgateway/test/system/kernel"

// TestSystemKernelCAN runs the tests of the kernel folder in the ARM machine, for both word sizes.
func TestSystemKernelCAN(t *testing.T) {
	m := vm.Boot(t, vm.Config{Files: map[string]string{
		"/bin/arm64.test": vm.BuildTest(t, vm.ARM64, kernelTests),
		"/bin/armv7.test": vm.BuildTest(t, vm.ARMv7, kernelTests),
	}})
	for _, program := range []string{"arm64.test", "armv7.test"} {
		out := m.Run(program + " -test.v -test.timeout 4m")
		if strings.Contains(out, "--- SKIP") || !strings.Contains(out, "--- PASS") {
			t.Errorf("%s did not run all its tests", program)
		}
		t.Logf("%s:\n%s", program, strings.ReplaceAll("\n"+out, "\n", "\n| "))
	}
}
