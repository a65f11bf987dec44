package vehicle

import (
	"cmp"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"harnessgateway/internal/conf"
	"harnessgateway/internal/geofence"
	"harnessgateway/internal/signals"
	"harnessgateway/internal/trigger"
	"harnessgateway/spawn"
)

const (
	defaultHistory = 8 * spawn.MiB
	maxEntries     = 10_000
	minEvery       = 10 * time.Millisecond
	maxTime        = 365 * 24 * time.Hour // keeps sums of frame times far from overflow
)

// Plan is a checked configuration. It does not change, so it may be run any number of times, but
// only if Compile found no error.
type Plan struct {
	buses   []*bus
	gnss    *GNSSConfig
	history int64
	spawns  []Spawn // by trigger
	offered map[string]signals.ID
	*binding
}

// Spawn is what a trigger will ask for, to be checked against the agents.
type Spawn struct {
	Pos         conf.Pos // of the trigger; Key finds its spawn, input and extensions
	Trigger     string
	AgentType   string
	InputKeys   []string // sorted, with "capture" if there is one
	Constraints spawn.Constraints
	Extensions  []string
}

// Spawns lists what each trigger with a valid agent type will ask for.
func (p *Plan) Spawns() []Spawn {
	return slices.DeleteFunc(slices.Clone(p.spawns), func(s Spawn) bool { return !spawn.ValidAgentType(s.AgentType) })
}

// request completes a firing's request, sharing nothing with the plan.
func (p *Plan) request(f trigger.Firing) spawn.Request {
	s := p.spawns[f.Trigger]
	c := s.Constraints
	c.NodeSelector, c.Permissions = maps.Clone(c.NodeSelector), slices.Clone(c.Permissions)
	if c.MaxRetries != nil {
		c.MaxRetries = new(*c.MaxRetries)
	}
	if c.Priority != nil {
		c.Priority = new(*c.Priority)
	}
	return spawn.Request{AgentType: s.AgentType, InputData: f.Input, Constraints: c, Extensions: slices.Clone(s.Extensions)}
}

// Compile loads the files that cfg names and checks everything in it, touching no device.
func Compile(cfg Config, problems *conf.Problems) *Plan {
	p := &Plan{
		buses: loadBuses(cfg.CAN, problems), gnss: cfg.GNSS,
		history: int64(cmp.Or(cfg.HistorySize, defaultHistory)),
	}
	checkGNSS(cfg, problems)
	fences := loadFences(cfg, problems)

	if len(cfg.Signals) > maxEntries || len(cfg.Triggers) > maxEntries {
		problems.Errorf(cfg.Pos, "signals and triggers are limited to %d each", maxEntries)
		cfg.Signals, cfg.Triggers = nil, nil
	}

	// Named signals are checked apart, so that the first trigger to use the position can be named.
	scratch := newBinding(p.buses, fences, cfg.Signals)
	for _, name := range slices.Sorted(maps.Keys(cfg.Signals)) {
		if err := scratch.checkNamed(name); err != nil && !errors.Is(err, errReported) {
			problems.Errorf(cfg.Pos.Entry("signals", name), "signals.%s: %v", name, err)
		}
	}

	p.binding = newBinding(p.buses, fences, cfg.Signals)
	lines := map[string]int{}
	for _, t := range cfg.Triggers {
		if line, taken := lines[t.Name]; taken && t.Name != "" {
			problems.Errorf(t.Pos.Key("name"), "there is already a trigger named %q at line %d", t.Name, line)
		}
		lines[t.Name] = t.Pos.Line
		checkTrigger(t, problems)
		p.addTrigger(t, problems)
	}
	p.offer()
	p.checkHistory(cfg, problems)
	return p
}

func checkGNSS(cfg Config, problems *conf.Problems) {
	switch g := cfg.GNSS; {
	case g == nil:
	case (g.Device == "") == (g.Log == ""):
		problems.Errorf(cfg.Pos.Key("gnss"), "gnss needs either a device or a log")
	case g.Log != "" && g.Pos.Has("baud"):
		problems.Errorf(g.Pos.Key("baud"), "baud is for a device, not a log")
	case g.Baud < 0:
		problems.Errorf(g.Pos.Key("baud"), "baud must be a speed such as 9600 or 115200")
	case g.Log != "":
		checkLog(g.Pos, g.Log, problems)
	}
}

var fenceName = regexp.MustCompile(`^[\pL\w]+$`)

// loadFences lists a faulty fence too, with no area, so that its name still resolves.
func loadFences(cfg Config, problems *conf.Problems) map[string]geofence.Area {
	fences := map[string]geofence.Area{}
	for name, g := range cfg.Geofences {
		var err error
		at := cfg.Pos.Entry("geofences", name)
		fences[name] = nil
		switch lat, lon, radius := g.Pos.Has("lat"), g.Pos.Has("lon"), g.Pos.Has("radius_m"); {
		case !fenceName.MatchString(name):
			err = errors.New("a name has only letters, digits and underscores")
		case g.GeoJSON == "" && lat && lon && radius:
			fences[name], err = geofence.Circle(g.Lat, g.Lon, g.RadiusM)
		case g.GeoJSON == "" || lat || lon || radius:
			err = errors.New("give either lat, lon and radius_m, or a geojson file")
		default:
			var data []byte
			if data, err = conf.ReadFile(string(g.GeoJSON)); err == nil {
				fences[name], err = geofence.ParseGeoJSON(data)
			}
			if err != nil {
				problems.Errorf(g.Pos.Key("geojson"), "geofence %s: %s: %v", name, g.GeoJSON, err)
			}
			continue
		}
		if err != nil {
			problems.Errorf(at, "geofence %s: %v", name, err)
		}
	}
	return fences
}

func checkTrigger(t TriggerConfig, problems *conf.Problems) {
	capture := cmp.Or(t.Capture, &CaptureConfig{})
	_, inputClashes := t.Input[trigger.CaptureKey]
	for _, rule := range []struct {
		broken       bool
		key, message string
	}{
		{t.Name == "", "name", "a trigger needs a name"},
		{len(t.Name) > 128 || strings.ContainsFunc(t.Name, unicode.IsControl), "name", "a trigger's name is one line of up to 128 bytes"},
		{t.Spawn == "", "spawn", "a trigger needs spawn: the agent type to ask for"},
		{t.Spawn != "" && !spawn.ValidAgentType(t.Spawn), "spawn", "spawn: an agent type is up to 128 letters, digits, underscores, hyphens and dots"},
		{!t.Pos.Has("when") && !t.Pos.Has("every"), "when", "a trigger needs when, every or both"},
		{t.Pos.Has("every") && t.Every < minEvery, "every", "every must be at least " + minEvery.String()},
		{!t.Pos.Has("when") && t.For > 0, "for", "for is how long when must hold, and there is no when"},
		{max(t.For, t.Cooldown, t.Every, capture.Before, capture.After) > maxTime, "", "a trigger's times are limited to a year"},
		{t.Pos.Has("capture") && len(capture.Signals) == 0, "capture", "capture needs a list of signals"},
		{t.Capture != nil && inputClashes, "input", `input cannot have a key "capture" beside a capture`},
		{slices.Contains(t.Extensions, ""), "extensions", "an extension needs a name"},
	} {
		if rule.broken {
			problems.Errorf(t.Pos.Key(rule.key), "%s", rule.message)
		}
	}
	if err := t.Constraints.Validate(); err != nil {
		problems.Errorf(t.Pos.Key("constraints"), "%v", err)
	}
}

func (p *Plan) addTrigger(cfg TriggerConfig, problems *conf.Problems) {
	usedGNSS := p.usesGNSS()
	valid := func(at conf.Pos, key string, err error) bool {
		if err != nil && !errors.Is(err, errReported) {
			problems.Errorf(at, "%s: %v", key, err)
		}
		return err == nil
	}
	t := trigger.Trigger{Name: cfg.Name, For: cfg.For, Cooldown: cfg.Cooldown, Every: cfg.Every}
	if cfg.Pos.Has("when") {
		var err error
		t.When, err = p.program.Condition(cfg.When)
		// A value that the YAML loader refused is empty here.
		at := cfg.Pos.Key("when")
		if cfg.When != "" || !slices.ContainsFunc(*problems, func(p conf.Problem) bool { return !p.Warning && p.Pos.String() == at.String() }) {
			valid(at, "when", err)
		}
	}
	keys := slices.Sorted(maps.Keys(cfg.Input))
	for _, key := range keys {
		x, err := p.program.Compile(cfg.Input[key])
		if _, ok := errors.AsType[*unknownSignal](err); ok && !strings.Contains(cfg.Input[key], ".") {
			err = errors.New(err.Error() + `; fixed text needs two kinds of quotes, as in '"text"'`)
		}
		if valid(cfg.Pos.Entry("input", key), "input."+key, err) {
			t.Input = append(t.Input, trigger.Input{Key: key, Expr: x})
		}
	}
	if c := cfg.Capture; c != nil {
		t.Before, t.After = c.Before, c.After
		keys = slices.Sorted(slices.Values(append(keys, trigger.CaptureKey)))
		for i, name := range c.Signals {
			id, err := p.resolve(name)
			if err == nil && !p.program.Catalog.Defs[id].Kind.Scalar() {
				err = errors.New(name + " is not a number; put it under input")
			}
			if valid(c.Pos.Key("signals", i), "capture", err) {
				t.Capture = append(t.Capture, trigger.Column{Name: name, Signal: id})
			}
		}
	}
	if !usedGNSS && p.usesGNSS() && p.gnss == nil {
		problems.Warnf(cfg.Pos, "trigger %s uses the position, which stays unknown without a gnss section or replay's --nmea", cfg.Name)
	}
	p.program.Add(t)
	p.spawns = append(p.spawns, Spawn{
		Pos: cfg.Pos, Trigger: cfg.Name, AgentType: cfg.Spawn, InputKeys: keys,
		Constraints: cfg.Constraints, Extensions: cfg.Extensions,
	})
}

// checkHistory warns of captures that are sure to be cut, going by the DBC's cycle times.
func (p *Plan) checkHistory(cfg Config, problems *conf.Problems) {
	limit := p.program.Catalog.HistoryLimit(p.history)
	for i, t := range p.program.Triggers {
		for _, c := range t.Capture {
			if cycle := p.program.Catalog.Defs[c.Signal].Cycle; cycle > 0 && int64((t.Before+t.After)/cycle) >= int64(limit) {
				problems.Warnf(cfg.Triggers[i].Pos.Key("capture"),
					"%s comes every %s and its history holds %d samples, so this capture will be truncated; shorten it or raise history_size",
					c.Name, cycle, limit)
			}
		}
	}
}
