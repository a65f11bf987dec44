package socketcan

import "harnessgateway/can"

const maxFilters = 512 // CAN_RAW_FILTER_MAX

// fitFilters returns at most maxFilters distinct filters that pass all that the given ones pass.
// It ignores ever more low ID bits, which merges neighbours.
func fitFilters(filters []can.Filter) []can.Filter {
	for keep := uint32(can.MaxExtendedID); ; keep <<= 1 {
		var fitted []can.Filter
		seen := make(map[can.Filter]bool)
		for _, f := range filters {
			f.Mask &= keep & maxID(f.Extended)
			f.ID &= f.Mask
			if !seen[f] {
				seen[f] = true
				fitted = append(fitted, f)
			}
		}
		if len(fitted) <= maxFilters {
			return fitted
		}
	}
}

func maxID(extended bool) uint32 {
	if extended {
		return can.MaxExtendedID
	}
	return can.MaxStandardID
}
