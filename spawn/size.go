package spawn

import (
	"fmt"
	"math"
	"slices"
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

// sizeUnit returns 0 for what is no unit.
func sizeUnit(name string) float64 {
	base := 1000.0
	if len(name) == 2 && name[1] == 'i' {
		name, base = name[:1], 1024
	}
	if power := slices.Index([]string{"", "k", "m", "g", "t"}, name); power >= 0 {
		return math.Pow(base, float64(power))
	}
	return 0
}

// UnmarshalText parses a size such as 64Mi.
func (s *Size) UnmarshalText(text []byte) error {
	t := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(string(text))), "b")
	number := strings.TrimRight(t, "kmgti")
	unit := sizeUnit(t[len(number):])
	n, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if inRange := n >= 0 && n*unit < 1<<62; unit == 0 || err != nil || !inRange {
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
