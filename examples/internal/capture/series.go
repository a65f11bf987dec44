// Package capture is the arithmetic on a trigger's capture that the example agents share.
package capture

import (
	"fmt"
	"math"
	"slices"
)

// Signals is the capture of a trigger, by signal name.
type Signals map[string]struct {
	TimesMS []float64 `json:"t_ms"`
	Values  []float64 `json:"v"`
}

// Series is a signal's values V at the times T, in seconds from the firing.
type Series struct{ T, V []float64 }

// Series returns a signal, multiplied by scale. It refuses one with a hole of more than maxGap
// seconds, because a number computed across it would be a guess.
func (c Signals) Series(name string, scale, maxGap float64) (Series, error) {
	column := c[name]
	if len(column.Values) < 2 || len(column.Values) != len(column.TimesMS) {
		return Series{}, fmt.Errorf("the capture needs two or more samples of %s, each with a time", name)
	}
	var s Series
	for i, ms := range column.TimesMS {
		t := ms / 1000
		if i > 0 && (t < s.End() || t-s.End() > maxGap) {
			return Series{}, fmt.Errorf("%s jumps from %g s to %g s; samples must be in order and at most %g s apart", name, s.End(), t, maxGap)
		}
		s.T, s.V = append(s.T, t), append(s.V, column.Values[i]*scale)
	}
	return s, nil
}

// End returns the time of the last sample.
func (s Series) End() float64 { return s.T[len(s.T)-1] }

// At interpolates the value at a time. Outside the series it is the nearest sample's.
func (s Series) At(t float64) float64 {
	i, exact := slices.BinarySearch(s.T, t)
	if exact || i == 0 || i == len(s.T) {
		return s.V[min(i, len(s.V)-1)]
	}
	return s.V[i-1] + (s.V[i]-s.V[i-1])*(t-s.T[i-1])/(s.T[i]-s.T[i-1])
}

// Between returns the samples from one time to another, both included.
func (s Series) Between(from, to float64) (part Series) {
	for i, t := range s.T {
		if t >= from && t <= to {
			part.T, part.V = append(part.T, t), append(part.V, s.V[i])
		}
	}
	return part
}

// Rate returns the change per second across a window of seconds, centred on each sample that has
// room for one. From one sample to the next, the change would be mostly noise.
func (s Series) Rate(window float64) (rate Series) {
	for _, t := range s.T {
		if from, to := t-window/2, t+window/2; from >= s.T[0] && to <= s.End() {
			rate.T, rate.V = append(rate.T, t), append(rate.V, (s.At(to)-s.At(from))/window)
		}
	}
	return rate
}

// Integral returns the area under the series.
func (s Series) Integral() (area float64) {
	for i := 1; i < len(s.T); i++ {
		area += (s.V[i-1] + s.V[i]) / 2 * (s.T[i] - s.T[i-1])
	}
	return area
}

// Round keeps as many decimals as the sensors justify.
func Round(x float64, decimals int) float64 {
	scale := math.Pow10(decimals)
	return math.Round(x*scale)/scale + 0 // adding zero turns -0 into 0
}
