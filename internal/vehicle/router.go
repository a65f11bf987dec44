package vehicle

const (
	noBus = -1
	// maxRecorded bounds the names that are counted; a real log has a handful.
	maxRecorded = 64
)

// RecordedBus is a bus as a log names it.
type RecordedBus struct {
	Name   string `json:"name"`
	Frames uint64 `json:"frames"`
	// Ignored is set if no configured bus takes its frames.
	Ignored bool `json:"ignored,omitempty"`

	bus int
}

// router says which configured bus a log's frame belongs to.
type router struct {
	byName   map[string]int
	fallback int // takes the names that no bus has
	recorded []RecordedBus
}

// newRouter routes to those of the buses that pass the test.
func newRouter(buses []*bus, test func(*bus) bool) *router {
	r := &router{byName: map[string]int{}, fallback: noBus}
	var catchAll []int
	for i, b := range buses {
		if !test(b) {
			continue
		}
		r.byName[b.name] = i
		if _, taken := r.byName[b.Interface]; !taken && b.Interface != "" {
			r.byName[b.Interface] = i
		}
		if b.takesAll() {
			catchAll = append(catchAll, i)
		}
	}
	if len(catchAll) == 1 {
		r.fallback = catchAll[0]
	}
	return r
}

// route counts a frame and returns its bus, or noBus. fresh is set for a name's first frame.
func (r *router) route(name string) (bus int, fresh bool) {
	for i := range r.recorded {
		if rec := &r.recorded[i]; rec.Name == name {
			rec.Frames++
			return rec.bus, false
		}
	}
	bus, ok := r.byName[name]
	if !ok {
		bus = r.fallback
	}
	if fresh = len(r.recorded) < maxRecorded; fresh {
		r.recorded = append(r.recorded, RecordedBus{Name: name, Frames: 1, Ignored: bus == noBus, bus: bus})
	}
	return bus, fresh
}

// names returns the recorded names that went to a bus, or to noBus.
func (r *router) names(bus int) []string {
	var names []string
	for _, rec := range r.recorded {
		if rec.bus == bus {
			names = append(names, rec.Name)
		}
	}
	return names
}
