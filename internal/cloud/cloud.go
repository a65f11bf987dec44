package cloud

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"harnessgateway/bridge"
	"harnessgateway/internal/api"
	"harnessgateway/internal/clock"
	"harnessgateway/internal/daemon"
	"harnessgateway/internal/jetstore"
	"harnessgateway/internal/natsconf"
	"harnessgateway/internal/statedir"
	"harnessgateway/internal/tracing"
	"harnessgateway/internal/version"
	"harnessgateway/spawn/scheduler"
)

type cloud struct {
	cfg     *Config
	log     *slog.Logger
	started time.Time
	nc      *nats.Conn
	own     *embedded // nil with nats.url
	sched   *scheduler.Scheduler
	spans   *tracing.Exporter // nil without tracing
	link    atomic.Pointer[bridge.Cloud]
}

const clientName = "harness-cloud"

// maxWaiting bounds the tasks that wait for one vehicle, which is a vehicle's own default queue.
const maxWaiting = 1000

// Run runs a validated configuration until ctx ends.
func Run(ctx context.Context, cfg *Config, log *slog.Logger) error {
	lock, err := statedir.Lock(string(cfg.StateDir))
	if err != nil {
		return err
	}
	defer lock.Close()

	c := &cloud{cfg: cfg, log: log, started: time.Now()}
	if cfg.NATS.URL == "" {
		if c.own, err = startEmbedded(cfg, log); err != nil {
			return err
		}
		defer c.own.stop()
		c.nc, err = natsconf.Config{}.Connect(clientName, log, nats.InProcessServer(c.own))
	} else {
		c.nc, err = cfg.NATS.Connect(clientName, log)
	}
	if err != nil {
		return err
	}
	defer c.nc.Close()

	store, err := jetstore.Open(ctx, c.nc, jetstore.Options{History: cfg.Tasks.History, MaxWaiting: maxWaiting, Log: log})
	if err != nil {
		return fmt.Errorf("JetStream: %w", err)
	}
	defer store.Close()
	return c.serve(ctx, store)
}

func (c *cloud) serve(ctx context.Context, store *jetstore.Store) (err error) {
	sc := c.cfg.scheduler()
	sc.Log, sc.Wiring.Store, sc.Wiring.Clock = c.log, store, clock.New(clock.Host())
	sc.Wiring.Wake = func(vehicle string) {
		if link := c.link.Load(); link != nil {
			link.Wake(vehicle)
		}
	}
	if c.spans, err = tracing.New(c.cfg.Tracing, c.log); err != nil {
		return err
	}
	defer c.spans.Close()
	if c.spans != nil {
		sc.Wiring.Finished = c.spans.Export
	}
	rollouts, err := c.openFleet(ctx, &sc.Wiring)
	if err != nil {
		return fmt.Errorf("JetStream: %w", err)
	}
	defer rollouts.Close()
	if c.sched, err = scheduler.Open(sc); err != nil {
		return err
	}
	defer c.sched.Close()
	daemon.ReloadOnHangup(ctx, c.sched)

	parts := bridge.Parts{Store: store, Scheduler: c.sched.Wired(), Clock: sc.Wiring.Clock, Log: c.log}
	link, err := bridge.NewCloud(ctx, c.cfg.MQTT.Config, parts, store, store, func(topic string, data []byte) {
		_ = c.nc.Publish(subjectOf(topic), data) // the link's receipts make a loss good
	})
	if err != nil {
		return err
	}
	c.link.Store(link)
	if c.cfg.MQTT.Broker == "" {
		up, _ := bridge.Topics("+")
		_, err = c.nc.Subscribe(subjectOf(up), func(m *nats.Msg) { link.Receive(topicOf(m.Subject), m.Data) })
		if err == nil {
			err = c.nc.Flush()
		}
		if err != nil {
			return fmt.Errorf("NATS: %w", err)
		}
	}

	var background sync.WaitGroup
	ctx, stop := context.WithCancel(ctx)
	defer background.Wait()
	defer stop()
	background.Go(func() { link.Run(ctx) })
	background.Go(func() { rollouts.Run(ctx) })
	if c.own != nil {
		close(c.own.ready)
		background.Go(func() { c.own.dropRevoked(ctx) })
	}

	c.log.Info("the cloud is running", "version", version.Version)
	return api.Run(ctx, c.cfg.Config.Config, api.Daemon{
		Scheduler: c.sched, Log: c.log, Trouble: c.trouble, Metrics: c.metrics,
		Routes: withRolloutRoutes(rollouts, map[string]http.HandlerFunc{
			"GET /v1/status":   api.Serve(c.status),
			"GET /v1/vehicles": api.Serve(func() Vehicles { return Vehicles{link.Vehicles()} }),
		}),
	})
}

func (c *cloud) trouble() string {
	if !c.nc.IsConnected() {
		return "no connection to NATS"
	}
	if c.own != nil && !c.own.JetStreamEnabled() {
		return "JetStream has stopped; see the log"
	}
	return ""
}

// Vehicles is the answer of /v1/vehicles.
type Vehicles struct {
	Vehicles []bridge.Presence `json:"vehicles"`
}

// Status is the answer of /v1/status.
type Status struct {
	Version   string          `json:"version"`
	UptimeSec int64           `json:"uptime_sec"`
	Problem   string          `json:"problem,omitempty"`
	Tasks     scheduler.Stats `json:"tasks"`
	scheduler.Condition
	Link     bridge.Status `json:"link"`
	Vehicles int           `json:"vehicles"`
	Online   int           `json:"vehicles_online"`
}

func (c *cloud) status() Status {
	link := c.link.Load()
	s := Status{Version: version.Version, UptimeSec: int64(time.Since(c.started).Seconds()), Problem: c.trouble(), Tasks: c.sched.Stats(), Condition: c.sched.Condition(), Link: link.Status()}
	for _, v := range link.Vehicles() {
		if s.Vehicles++; v.Online {
			s.Online++
		}
	}
	return s
}

func (c *cloud) metrics(m api.Metrics) {
	s := c.status()
	m.Link(s.Link)
	if c.spans != nil {
		spans := c.spans.Stats()
		m.Counter("spans_exported", "Spans that the collector has taken.", spans.Exported)
		m.Counter("spans_dropped", "Spans lost to a full queue or a failing collector.", spans.Dropped)
	}
	m.Gauge("vehicles", "Vehicles that have been heard from.", float64(s.Online), "state", "online")
	m.Gauge("vehicles", "Vehicles that have been heard from.", float64(s.Vehicles-s.Online), "state", "offline")
}
