package vehicle

import (
	"cmp"
	"slices"

	"harnessgateway/can/dbc"
)

// Need is what a plan expects of one bus.
type Need struct {
	BusConfig
	Files []*dbc.File
	// Messages are those that a trigger, a session or a named signal reads, by name.
	Messages []*dbc.Message
}

// Needs describes each bus. It may be called on a plan with errors.
func (p *Plan) Needs() (needs []Need) {
	for _, w := range p.wiring {
		need := Need{BusConfig: w.BusConfig, Files: w.files}
		for m := range w.outputs {
			need.Messages = append(need.Messages, m)
		}
		slices.SortFunc(need.Messages, func(a, b *dbc.Message) int { return cmp.Compare(a.Name, b.Name) })
		needs = append(needs, need)
	}
	return needs
}
