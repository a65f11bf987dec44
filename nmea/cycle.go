package nmea

import "slices"

// cycle learns where a receiver's epochs end. It goes by which sentences an epoch has so far, not
// by the latest alone, so it copes with changing order, repeats and sentences sent now and then.
type cycle struct {
	epochs   int64
	seen     map[signature]outcomes
	silences []signature // the points at which the present epoch has fallen quiet
}

// outcomes holds the numbers of the latest epochs in which each thing followed a signature.
type outcomes struct{ ended, continued, paused int64 }

const (
	// memory is how many epochs an outcome counts for. It outlasts a GSV every 5 s at 10 Hz.
	memory        = 64
	maxSignatures = 512
	maxSilences   = 16
)

func newCycle() *cycle { return &cycle{epochs: memory, seen: map[signature]outcomes{}} }

func (c *cycle) recent(epoch int64) bool { return c.epochs-epoch < memory }

func (c *cycle) set(g signature, o outcomes) {
	if len(c.seen) >= maxSignatures {
		clear(c.seen)
	}
	c.seen[g] = o
}

func (c *cycle) ended(g signature) {
	o := c.seen[g]
	o.ended = c.epochs
	c.set(g, o)
	c.epochs++
	c.silences = c.silences[:0]
}

func (c *cycle) continued(g signature) {
	o := c.seen[g]
	o.continued = c.epochs
	c.set(g, o)
}

// fellQuiet notes a silence in the present epoch.
func (c *cycle) fellQuiet(g signature) {
	if len(c.silences) < maxSilences && !slices.Contains(c.silences, g) {
		c.silences = append(c.silences, g)
	}
}

// resumed notes that the epoch's silences so far were only pauses.
func (c *cycle) resumed() {
	for _, g := range c.silences {
		o := c.seen[g]
		o.paused = c.epochs
		c.set(g, o)
	}
	c.silences = c.silences[:0]
}

// complete reports whether recent epochs with these sentences all ended there.
func (c *cycle) complete(g signature) bool {
	o := c.seen[g]
	return c.recent(o.ended) && !c.recent(o.continued)
}

// pauses reports whether the receiver makes a habit of falling quiet at this point of an epoch.
func (c *cycle) pauses(g signature) bool {
	o := c.seen[g]
	return c.recent(o.paused) && o.ended <= o.paused+1 // one lost sentence does not break the habit
}
