package nmea

// cycle learns where a receiver's epochs end. It goes by which sentences an epoch has so far, not
// by the latest alone, so it copes with changing order, repeats and sentences sent now and then.
type cycle struct {
	epochs int64
	seen   map[signature]outcomes
}

// outcomes holds the numbers of the latest epochs in which each thing followed a signature.
type outcomes struct{ ended, continued, paused int64 }

const (
	// memory is how many epochs an outcome counts for. It outlasts a GSV every 5 s at 10 Hz.
	memory        = 64
	maxSignatures = 512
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
}

func (c *cycle) continued(g signature, afterSilence bool) {
	o := c.seen[g]
	if o.continued = c.epochs; afterSilence {
		o.paused = c.epochs
	}
	c.set(g, o)
}

// complete reports whether recent epochs with these sentences all ended there.
func (c *cycle) complete(g signature) bool {
	o := c.seen[g]
	return c.recent(o.ended) && !c.recent(o.continued)
}

// pauses reports whether the receiver makes a habit of falling quiet at this point of an epoch.
func (c *cycle) pauses(g signature) bool {
	o := c.seen[g]
	return c.recent(o.paused) && !c.recent(o.ended)
}
