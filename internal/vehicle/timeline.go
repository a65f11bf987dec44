package vehicle

import "time"

const (
	// Frames of different buses reach a log slightly out of order.
	maxDisorder = time.Second
	// A longer gap in a recording is its clock being set, as from 1970 to today.
	maxGap = 30 * 24 * time.Hour
	// Frame time stays well inside what a Duration holds.
	endOfTime = 200 * 365 * 24 * time.Hour
)

// timeline turns a recording's timestamps into frame time, which never goes back. Where the
// recording's clock was set, frame time carries on as if no time had passed.
type timeline struct {
	stamp   time.Time // the timestamp that at stands for
	at      time.Duration
	started bool
}

// place returns a timestamp's frame time, and whether the clock was set before it.
func (l *timeline) place(stamp time.Time) (at time.Duration, stepped bool) {
	switch gap := stamp.Sub(l.stamp); {
	case !l.started:
		l.stamp, l.started = stamp, true
	case gap < -maxDisorder || gap > maxGap || l.at > endOfTime:
		l.stamp, stepped = stamp, true
	case gap > 0:
		l.stamp, l.at = stamp, l.at+gap
	}
	return l.at, stepped
}
