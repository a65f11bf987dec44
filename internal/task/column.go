package task

import (
	"encoding/binary"
	"errors"
	"math"

	"harnessgateway/spawn"
)

// A column is an array of short decimals, such as a capture's times or values, written as
//
//	places  step  first  delta…
//
// where value[i] = (first + step × the sum of the deltas up to i) / 10^places. Sensors move in
// small whole steps, so most deltas take one byte, of which zstd keeps a few bits.
const (
	minColumn = 8
	maxPlaces = 15
	maxExact  = 1 << 53
)

// packColumns copies v with each array that a column holds exactly replaced by that column.
func packColumns(v any) any {
	switch v := v.(type) {
	case spawn.Object:
		out := make(spawn.Object, len(v))
		for k, e := range v {
			out[k] = packColumns(e)
		}
		return out
	case []any:
		if column := packColumn(v); column != nil {
			return column
		}
		out := make([]any, len(v))
		for i, e := range v {
			out[i] = packColumns(e)
		}
		return out
	}
	return v
}

func packColumn(values []any) []byte {
	if len(values) < minColumn {
		return nil
	}
	scaled := make([]int64, len(values))
	for places := 0; places <= maxPlaces; places++ {
		if !scale(values, math.Pow10(places), scaled) {
			continue
		}
		var step int64
		for i := 1; i < len(scaled); i++ {
			step = gcd(step, scaled[i]-scaled[i-1])
		}
		step = max(step, 1)
		out := binary.AppendUvarint([]byte{byte(places)}, uint64(step))
		out = binary.AppendVarint(out, scaled[0])
		for i := 1; i < len(scaled); i++ {
			out = binary.AppendVarint(out, (scaled[i]-scaled[i-1])/step)
		}
		return out
	}
	return nil
}

// scale reports whether dividing whole numbers by unit gives back every value, bit for bit.
func scale(values []any, unit float64, scaled []int64) bool {
	for i, v := range values {
		f, ok := v.(float64)
		if n, isInt := v.(int64); isInt {
			f, ok = float64(n), true
		}
		whole := math.Round(f * unit)
		if !ok || math.Abs(whole) >= maxExact || whole/unit != f {
			return false
		}
		scaled[i] = int64(whole)
	}
	return true
}

func gcd(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return max(a, -a)
}

// unpackColumns undoes packColumns in place.
func unpackColumns(v any, budget *int) (out any, err error) {
	switch t := v.(type) {
	case spawn.Object:
		for k, e := range t {
			if t[k], err = unpackColumns(e, budget); err != nil {
				return nil, err
			}
		}
	case []any:
		for i, e := range t {
			if t[i], err = unpackColumns(e, budget); err != nil {
				return nil, err
			}
		}
	case []byte:
		return unpackColumn(t, budget)
	}
	return v, nil
}

var errColumn = errors.New("a byte string is not a valid column of numbers")

func unpackColumn(data []byte, budget *int) ([]float64, error) {
	if len(data) < 3 || data[0] > maxPlaces {
		return nil, errColumn
	}
	unit := math.Pow10(int(data[0]))
	step, n := binary.Uvarint(data[1:])
	if n <= 0 || step == 0 || step > 2*maxExact {
		return nil, errColumn
	}
	var values []float64
	var whole int64
	// The first value is a delta from zero, in steps of one.
	for by, rest := int64(1), data[1+n:]; len(rest) > 0; by, rest = int64(step), rest[n:] {
		var delta int64
		if delta, n = binary.Varint(rest); n <= 0 || delta > 2*maxExact/by || delta < -2*maxExact/by {
			return nil, errColumn
		}
		if whole += delta * by; whole >= maxExact || whole <= -maxExact {
			return nil, errColumn
		}
		if *budget--; *budget < 0 {
			return nil, errTooManyValues
		}
		values = append(values, float64(whole)/unit)
	}
	return values, nil
}
