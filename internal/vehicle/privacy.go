package vehicle

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"harnessgateway/can/canlog"
	"harnessgateway/can/dbc"
	"harnessgateway/internal/conf"
	"harnessgateway/internal/geofence"
	"harnessgateway/internal/signals"
)

// privacy is the checked privacy section.
type privacy struct {
	zones []geofence.Area
	names []string // of the signals taken for positions, beside the receiver's
	// The messages that carry one. Buses that share a DBC share these.
	messages map[*dbc.Message]bool
	pair     []signals.ID // the latitude and longitude of privacy.position, if given
}

// clearance returns the metres to the nearest zone, which is 0 inside one.
func (p *privacy) clearance(lat, lon float64) float64 {
	nearest := math.Inf(1)
	for _, zone := range p.zones {
		nearest = min(nearest, zone.Clearance(lat, lon))
	}
	return nearest
}

var (
	wordBreak = regexp.MustCompile(`([a-z])([A-Z])|([A-Z])([A-Z][a-z])|[^A-Za-z]+`)
	// LAT and LONG are as often lateral and longitudinal, so alone they must be the whole name.
	positionName = regexp.MustCompile(`latitude|longitude|\. ?(lat|lon|lng|long)( deg)? ?$|(gps|gnss|nav|geo|\bpos|position|location|coord).*(\b|gps|gnss)(lat|lon|lng|long)\b|\b(lat|lon|lng|long) (gps|gnss)|(gps|gnss)(lat|lon|lng|long)\b`)
)

// namedAsPosition goes by a signal's name and its message's.
func namedAsPosition(name string) bool {
	var words []string
	for part := range strings.SplitSeq(name, ".") {
		words = append(words, strings.ToLower(wordBreak.ReplaceAllString(part, "$1$3 $2$4")))
	}
	// A message such as LATITUDE_STATUS does not make all of its signals positions.
	for i := range len(words) - 1 {
		words[i] = strings.NewReplacer("latitude", "position", "longitude", "position").Replace(words[i])
	}
	return positionName.MatchString("." + strings.Join(words, "."))
}

// positions collects the signals that are not computed, and that tell where the vehicle is.
type positions struct {
	dbc   map[*dbc.Signal]bool
	other map[string]bool // external signals and fields of the fix
}

// mark sets all that a signal comes from. It resolves in a binding of its own, so that naming a
// signal here does not have it decoded.
func (ps positions) mark(scratch *binding, name string, private bool) error {
	id, err := scratch.resolve(name)
	if err != nil {
		return err
	}
	for _, source := range scratch.program.Sources(id) {
		def := scratch.program.Catalog.Defs[source]
		_, isVar := scratch.vars[def.Name]
		switch signal := scratch.dbcSignal(source); {
		case def.Derived, isVar:
		case signal != nil:
			ps.dbc[signal] = private
		case scratch.fed[def.Name] != nil, slices.ContainsFunc(scratch.fix, func(o fixOutput) bool { return o.id == source }):
			ps.other[def.Name] = private
		default:
			return fmt.Errorf("%s cannot be a position", def.Name)
		}
	}
	return nil
}

func (b *binding) dbcSignal(id signals.ID) *dbc.Signal {
	for _, w := range b.wiring {
		for _, outputs := range w.outputs {
			if i := slices.IndexFunc(outputs, func(o output) bool { return o.id == id }); i >= 0 {
				return outputs[i].signal
			}
		}
	}
	return nil
}

// addPrivacy comes after everything else that uses a signal.
func (p *Plan) addPrivacy(all Config, problems *conf.Problems) {
	cfg := all.Privacy
	if !all.Pos.Has("privacy") && cfg == nil {
		return
	} else if cfg == nil || len(cfg.Zones) == 0 {
		problems.Warnf(all.Pos.Key("privacy"), "privacy has no zones, so no position is hidden")
		return
	}
	p.privacy = &privacy{messages: map[*dbc.Message]bool{}}
	for i, z := range cfg.Zones {
		if area := loadArea(z.GeofenceConfig, cfg.Pos.Key("zones", i), "privacy.zones", problems); area != nil {
			p.privacy.zones = append(p.privacy.zones, area)
		}
	}

	ps, scratch := positions{map[*dbc.Signal]bool{}, map[string]bool{}}, newBinding(p.buses, p.ownNames)
	p.eachDBCSignal(func(_ *bus, m *dbc.Message, s *dbc.Signal) { ps.dbc[s] = namedAsPosition(m.Name + "." + s.Name) })
	for _, name := range slices.Concat(slices.Collect(maps.Keys(p.named)), slices.Collect(maps.Keys(p.externals))) {
		if namedAsPosition(name) {
			_ = ps.mark(scratch, name, true) // a faulty one has been reported
		}
	}
	for i, name := range cfg.Except {
		valid(cfg.Pos.Key("except", i), "privacy.except", ps.mark(scratch, name, false), problems)
	}
	for i, name := range cfg.Signals {
		valid(cfg.Pos.Key("signals", i), "privacy.signals", ps.mark(scratch, name, true), problems)
	}
	if cfg.Position != nil {
		for _, name := range []string{cfg.Position.Lat, cfg.Position.Lon} {
			id, err := p.resolve(name)
			if name == "" || err == nil && p.dbcSignal(id) == nil && p.fed[p.program.Catalog.Defs[id].Name] == nil {
				err = errors.New("lat and lon must each name a DBC's or an external signal, in degrees")
			}
			if valid(cfg.Pos.Key("position"), "privacy.position", err, problems) {
				_ = ps.mark(scratch, name, true) // it has just been resolved
				p.privacy.pair = append(p.privacy.pair, id)
			}
		}
	}
	p.hide(ps)
	if p.gnss == nil && cfg.Position == nil && len(p.privacy.names) > 0 {
		problems.Warnf(all.Pos.Key("privacy"), "%s will always be hidden: without a gnss section or privacy.position, nothing tells that the vehicle is outside the zones", list(p.privacy.names))
	}
}

func (p *Plan) eachDBCSignal(do func(*bus, *dbc.Message, *dbc.Signal)) {
	for _, b := range p.buses {
		for _, f := range b.files {
			for _, m := range f.Messages {
				for _, s := range m.Signals {
					do(b, m, s)
				}
			}
		}
	}
}

// hide flags the positions wherever they enter the pipeline. The receiver's own cannot be excepted.
func (p *Plan) hide(ps positions) {
	names := map[string]bool{}
	p.eachDBCSignal(func(b *bus, m *dbc.Message, s *dbc.Signal) {
		if ps.dbc[s] {
			// A later definition may have taken the ID, but the frames are the same.
			p.privacy.messages[b.index.Lookup(m.ID, m.Extended)], names[m.Name+"."+s.Name] = true, true
		}
	})
	delete(p.privacy.messages, nil)
	for _, w := range p.wiring {
		for _, outputs := range w.outputs {
			for i := range outputs {
				outputs[i].private = ps.dbc[outputs[i].signal]
			}
		}
	}
	for name, s := range p.fed {
		if s.private = ps.other[name]; s.private {
			names[name] = true
		}
	}
	for i, out := range p.fix {
		p.fix[i].private = out.private || ps.other[p.program.Catalog.Defs[out.id].Name]
	}
	p.privacy.names = slices.Sorted(maps.Keys(names))
}

var errWithheld = errors.New("cannot be read; the cause is withheld, since it may quote a private position")

// discreet returns what may be said of a damaged line of a log.
func (p *Plan) discreet(cause error) error {
	if p.privacy == nil {
		return cause
	}
	if line, ok := errors.AsType[*canlog.LineError](cause); ok {
		return &canlog.LineError{File: line.File, Line: line.Line, Err: errWithheld}
	}
	if strings.Contains(cause.Error(), `"`) { // how every message quotes a sentence
		return errWithheld
	}
	return cause
}
