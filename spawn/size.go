package spawn

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Size is a number of bytes. It is written as a plain number or with a unit: Ki, Mi, Gi and Ti
// are powers of 1024, and K, M, G and T powers of 1000, each in any case and with an optional B.
type Size int64

// Binary units.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
)

var sizeUnits = map[string]float64{
	"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12,
	"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
}

// UnmarshalText parses a size such as 64Mi.
func (s *Size) UnmarshalText(text []byte) error {
	t := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(string(text))), "b")
	number := strings.TrimRight(t, "kmgti")
	unit, known := sizeUnits[t[len(number):]]
	n, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if inRange := n >= 0 && n*unit < 1<<62; !known || err != nil || !inRange {
		return fmt.Errorf("%q is not a size such as 512Ki, 64Mi or 2Gi", text)
	}
	*s = Size(math.Round(n * unit))
	return nil
}

// UnmarshalJSON takes a string with a unit, or a number of bytes.
func (s *Size) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	return s.UnmarshalText([]byte(strings.Trim(string(data), `"`)))
}

// MarshalText writes the size as String does.
func (s Size) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// String gives the size exactly, in the largest binary unit that divides it.
func (s Size) String() string {
	for _, u := range []struct {
		size Size
		name string
	}{{GiB, "Gi"}, {MiB, "Mi"}, {KiB, "Ki"}} {
		if s != 0 && s%u.size == 0 {
			return strconv.FormatInt(int64(s/u.size), 10) + u.name
		}
	}
	return strconv.FormatInt(int64(s), 10)
}
