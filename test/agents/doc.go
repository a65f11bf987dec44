// Package agents tests real agents under a real scheduler: their hand-offs, and the manual's examples.
package agents
