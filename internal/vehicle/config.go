// Package vehicle joins the vehicle's inputs to its triggers. It checks the can, gnss, signals,
// geofences and triggers sections of gateway.yaml, turns frames and fixes into signals, and drives
// the trigger engine from live inputs (Start) or from a recording (Plan.Replay).
package vehicle

import (
	"time"

	"harnessgateway/internal/conf"
	"harnessgateway/spawn"
)

// Config is this package's part of gateway.yaml.
type Config struct {
	Pos       conf.Pos
	CAN       []BusConfig               `yaml:"can"`
	GNSS      *GNSSConfig               `yaml:"gnss"`
	Signals   map[string]string         `yaml:"signals"`
	Geofences map[string]GeofenceConfig `yaml:"geofences"`
	Triggers  []TriggerConfig           `yaml:"triggers"`
	// HistorySize bounds the samples kept for captures. Zero means 8 MiB.
	HistorySize spawn.Size `yaml:"history_size"`
}

// BusConfig is one CAN bus, read from an interface or from a log.
type BusConfig struct {
	Pos        conf.Pos
	Name       string      `yaml:"name"`
	Interface  string      `yaml:"interface"`
	Log        conf.Path   `yaml:"log"`
	DBC        []conf.Path `yaml:"dbc"`
	Bitrate    uint32      `yaml:"bitrate"`
	ListenOnly bool        `yaml:"listen_only"`
	J1939      bool        `yaml:"j1939"`
	OBD        bool        `yaml:"obd"`
	OBDOptions OBDConfig   `yaml:"obd_options"`
}

// OBDConfig tunes OBD-II polling. The defaults are those of obd.Options.
type OBDConfig struct {
	Pos      conf.Pos
	IDBits   int           `yaml:"id_bits"`
	Interval time.Duration `yaml:"interval"`
	Rate     float64       `yaml:"rate"`
	Idle     time.Duration `yaml:"idle"`
	Probe    time.Duration `yaml:"probe"`
}

// GNSSConfig is a receiver on a serial port, or a recording of one.
type GNSSConfig struct {
	Pos    conf.Pos
	Device conf.Path `yaml:"device"`
	Baud   int       `yaml:"baud"`
	Log    conf.Path `yaml:"log"`
}

// GeofenceConfig is a circle or a GeoJSON file.
type GeofenceConfig struct {
	Pos     conf.Pos
	Lat     float64   `yaml:"lat"`
	Lon     float64   `yaml:"lon"`
	RadiusM float64   `yaml:"radius_m"`
	GeoJSON conf.Path `yaml:"geojson"`
}

// TriggerConfig says when to spawn a task, and with what.
type TriggerConfig struct {
	Pos         conf.Pos
	Name        string            `yaml:"name"`
	When        string            `yaml:"when"`
	For         time.Duration     `yaml:"for"`
	Cooldown    time.Duration     `yaml:"cooldown"`
	Every       time.Duration     `yaml:"every"`
	Capture     *CaptureConfig    `yaml:"capture"`
	Input       map[string]string `yaml:"input"`
	Spawn       string            `yaml:"spawn"`
	Constraints spawn.Constraints `yaml:"constraints"`
	Extensions  []string          `yaml:"extensions"`
}

// CaptureConfig names the signals to keep around a firing.
type CaptureConfig struct {
	Pos     conf.Pos
	Signals []string      `yaml:"signals"`
	Before  time.Duration `yaml:"before"`
	After   time.Duration `yaml:"after"`
}
