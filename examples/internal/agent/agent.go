// Package agent is what the example agents share: JSON in and out, and arithmetic on captures.
package agent

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
)

// Main is the whole protocol of a `mode: once` agent: input_data on stdin, the output on stdout,
// and for a failure a message on stderr and a status other than 0.
func Main[In, Out any](compute func(In) (Out, error)) {
	var in In
	var out Out
	err := json.NewDecoder(os.Stdin).Decode(&in)
	if err == nil {
		out, err = compute(in)
	}
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(out)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// Round keeps as many decimals as the sensors justify.
func Round(x float64, decimals int) float64 {
	scale := math.Pow10(decimals)
	return math.Round(x*scale)/scale + 0 // adding zero turns -0 into 0
}
