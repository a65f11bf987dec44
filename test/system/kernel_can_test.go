//go:build system && linux

package system

import (
	"fmt"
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

// BenchmarkKernelCAN prints the benchmarks of the kernel folder, run in the ARM machine.
func BenchmarkKernelCAN(b *testing.B) {
	m := vm.Boot(b, vm.Config{Files: map[string]string{"/bin/arm64.test": vm.BuildTest(b, vm.ARM64, kernelTests)}})
	fmt.Print(m.Run("arm64.test -test.run '^$' -test.bench . -test.benchtime 1x"))
	b.ReportMetric(0, "ns/op")
}
