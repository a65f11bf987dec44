package ecu

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// MaxFaults is how many faults a scenario may set at once. With the one that an ECU raises by
// itself, their DM1 still fits into the second before the next.
const MaxFaults = 24

// Fault is a trouble code: J1939's SPN and FMI, or else the two bytes of an OBD-II code.
type Fault struct {
	J1939 bool
	SPN   uint32
	FMI   uint8
	Code  uint16
}

var (
	obdCode   = regexp.MustCompile(`^([PCBU])([0-3][0-9A-F]{3})$`)
	j1939Code = regexp.MustCompile(`^([0-9]{1,6}) *: *([0-9]{1,2})$`)
)

// UnmarshalText reads P0217 or SPN:FMI.
func (f *Fault) UnmarshalText(text []byte) error {
	// The patterns leave the conversions nothing to fail on.
	if m := obdCode.FindStringSubmatch(strings.ToUpper(string(text))); m != nil && m[0] != "P0000" { // which means no fault
		digits, _ := strconv.ParseUint(m[2], 16, 16)
		*f = Fault{Code: uint16(strings.Index("PCBU", m[1]))<<14 | uint16(digits)}
		return nil
	}
	if m := j1939Code.FindStringSubmatch(string(text)); m != nil {
		spn, _ := strconv.Atoi(m[1])
		fmi, _ := strconv.Atoi(m[2])
		if spn > 0 && spn < 1<<19-1 && fmi < 32 { // all ones is padding
			*f = Fault{J1939: true, SPN: uint32(spn), FMI: uint8(fmi)}
			return nil
		}
	}
	return fmt.Errorf("%q is neither an OBD-II code such as P0217 nor a J1939 SPN:FMI (up to 524286:31) such as 110:0", text)
}
