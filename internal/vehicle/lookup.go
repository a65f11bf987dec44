package vehicle

import (
	"maps"
	"slices"

	"harnessgateway/internal/signals"
)

// offer has the signals read that other parts of the gateway may ask for at any time.
func (p *Plan) offer() {
	names := slices.Sorted(maps.Keys(p.named))
	if p.gnss != nil {
		names = append(names, fixNames(p.fences)...)
	}
	p.offered = map[string]signals.ID{}
	for _, name := range names {
		if id, err := p.resolve(name); err == nil { // a faulty one has been reported
			p.offered[name] = id
		}
	}
}

// NamedSignals lists, in order, the names that Vehicle.Signal knows: those of the signals section
// and, with a receiver, gnss.* and geofence.*.
func (p *Plan) NamedSignals() []string { return slices.Sorted(maps.Keys(p.offered)) }

// Signal returns the present value of one of the plan's NamedSignals: a float64, a bool, a string
// or a list, which must not be modified. It may be called from any goroutine.
func (v *Vehicle) Signal(name string) (value any, known bool) {
	id, ok := v.plan.offered[name]
	if !ok {
		return nil, false
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	switch table, kind := v.pipeline.engine.Table, v.plan.program.Catalog.Defs[id].Kind; {
	case !table.Known(id):
		return nil, false
	case kind == signals.Number:
		return table.Value(id), true
	case kind == signals.Bool:
		return table.Value(id) != 0, true
	default:
		return table.Data(id), true
	}
}
