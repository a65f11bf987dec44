package spawn

import "time"

// TimeSource says how far a wall-clock time can be trusted.
type TimeSource string

// The sources of a time, best first.
const (
	TimeSynchronized TimeSource = "synchronized" // a system clock that NTP or the like keeps right
	TimeGNSS         TimeSource = "gnss"         // a satellite fix, good to about a second
	TimeUnverified   TimeSource = "unverified"   // a system clock that nothing vouches for; it may say 1970
)

// Trusted reports whether times from this source can be compared with other trusted times.
func (s TimeSource) Trusted() bool { return s == TimeSynchronized || s == TimeGNSS }

// Origin says where and when a task arose.
type Origin struct {
	Vehicle    string     `json:"vehicle,omitempty"`
	Trigger    string     `json:"trigger,omitempty"`
	Time       time.Time  `json:"time"`
	TimeSource TimeSource `json:"time_source"`
	// Truncated marks a capture that a restart, or a limit, cut short.
	Truncated bool `json:"truncated,omitempty"`
}
