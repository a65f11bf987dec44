package gnss

import (
	"fmt"
	"math"
	"math/rand/v2"
	"time"
)

const (
	knotsPerMPS = 3600.0 / 1852
	// A real receiver's error wanders; it does not jump from one fix to the next.
	wanderMetres = 1.2
	wanderTime   = time.Minute
)

// Receiver writes RMC, GGA and GSA for each epoch.
type Receiver struct {
	noise  *rand.Rand
	memory float64    // the share of the error that survives an epoch
	wander [3]float64 // metres north, east and up
}

// Truth is where the antenna really is.
type Truth struct {
	Point
	Altitude, Speed, Course float64
}

// NewReceiver returns a receiver that is asked for an epoch once a period.
func NewReceiver(period time.Duration, noise *rand.Rand) *Receiver {
	return &Receiver{noise: noise, memory: 1 - period.Seconds()/wanderTime.Seconds()}
}

// AppendFix appends the sentences of an epoch with a position.
func (r *Receiver) AppendFix(b []byte, at time.Time, t Truth) []byte {
	for i, w := range r.wander {
		r.wander[i] = w*r.memory + wanderMetres*math.Sqrt(1-r.memory*r.memory)*r.noise.NormFloat64()
	}
	p := t.moved(r.wander[0], r.wander[1])
	place := angle(p.Lat, 2, "NS") + "," + angle(p.Lon, 3, "EW")
	speed := math.Abs(t.Speed + 0.03*r.noise.NormFloat64())
	course := "" // unknown at a standstill
	if tenths := int(10*(t.Course+0.3*r.noise.NormFloat64()) + 3600); t.Speed > 0.5 {
		course = fmt.Sprintf("%.1f", float64(tenths%3600)/10)
	}
	clock, date := stamp(at)
	b = appendSentence(b, fmt.Sprintf("GNRMC,%s,A,%s,%.3f,%s,%s,,,A", clock, place, speed*knotsPerMPS, course, date))
	b = appendSentence(b, fmt.Sprintf("GNGGA,%s,%s,1,09,0.9,%.1f,M,40.0,M,,", clock, place, t.Altitude+1.5*r.wander[2]))
	return appendSentence(b, "GNGSA,A,3,02,05,07,09,13,16,20,27,30,,,,1.6,0.9,1.3")
}

// AppendNoFix appends the sentences of an epoch without a view of the sky.
func AppendNoFix(b []byte, at time.Time) []byte {
	clock, date := stamp(at)
	b = appendSentence(b, "GNRMC,"+clock+",V,,,,,,,"+date+",,,N")
	b = appendSentence(b, "GNGGA,"+clock+",,,,,0,00,99.9,,,,,,")
	return appendSentence(b, "GNGSA,A,1,,,,,,,,,,,,,99.9,99.9,99.9")
}

func stamp(at time.Time) (clock, date string) {
	return at.UTC().Format("150405.00"), at.UTC().Format("020106")
}

// angle writes degrees and minutes. It rounds first, so that the minutes never read 60.
func angle(degrees float64, width int, hemispheres string) string {
	const perMinute = 100_000
	side := hemispheres[0]
	if degrees < 0 {
		side = hemispheres[1]
	}
	n := int64(math.Round(math.Abs(degrees) * 60 * perMinute))
	return fmt.Sprintf("%0*d%02d.%05d,%c", width, n/perMinute/60, n/perMinute%60, n%perMinute, side)
}

func appendSentence(b []byte, body string) []byte {
	var sum byte
	for i := range len(body) {
		sum ^= body[i]
	}
	return fmt.Appendf(b, "$%s*%02X\r\n", body, sum)
}
