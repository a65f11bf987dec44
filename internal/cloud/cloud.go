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
	"harnessgateway/internal/daemon"
	"harnessgateway/internal/jetstore"
	"harnessgateway/internal/sink"
	"harnessgateway/internal/statedir"
	"harnessgateway/internal/tracing"
	"harnessgateway/internal/version"
	"harnessgateway/internal/work/pool"
	"harnessgateway/spawn"
	"harnessgateway/spawn/scheduler"
)

type cloud struct {
	cfg     *Config
	log     *slog.Logger
	started time.Time
	service *daemon.Service
	nc      *nats.Conn
	own     *embedded // nil with nats.url
	store   *jetstore.Store
	sched   scheduler.Wired
	workers *pool.Pool
	spans   *tracing.Exporter // nil without tracing
	sinks   *sink.Set
	link    atomic.Pointer[bridge.Cloud]
}

// run runs a validated configuration until ctx ends.
func run(ctx context.Context, cfg *Config, log *slog.Logger) (err error) {
	if cfg.usesStateDir() {
		lock, err := statedir.Lock(string(cfg.StateDir))
		if err != nil {
			return err
		}
		defer lock.Close()
	}
	c := &cloud{cfg: cfg, log: log, started: time.Now(), service: daemon.Supervised(ctx, log)}
	if cfg.NATS.URL == "" {
		if c.own, err = startEmbedded(cfg, log); err != nil {
			return err
		}
		defer c.own.stop()
	}
	if err = c.connect(ctx); err == nil {
		defer c.nc.Close()
		err = c.openStore(ctx)
	}
	if err != nil && ctx.Err() != nil {
		return nil // it was stopped while it waited
	} else if err != nil {
		return err
	}
	defer c.store.Close()

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(c.store.Context(), stop)
	if err := c.serve(ctx, c.store); err != nil {
		return err
	}
	return context.Cause(c.store.Context())
}

func (c *cloud) serve(ctx context.Context, store *jetstore.Store) (err error) {
	sc := c.cfg.scheduler()
	sc.Log, sc.Wiring.Store, sc.Wiring.Clock = c.log, store, commonClock()
	sc.Wiring.Cluster, sc.Wiring.SharesAgents = store, c.own == nil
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
		sc.Wiring.Finished = func(view func() spawn.Task) { c.spans.Export(view()) }
	}
	rollouts, err := c.openFleet(ctx, &sc.Wiring)
	if err != nil {
		return fmt.Errorf("JetStream: %w", err)
	}
	defer rollouts.Close()
	if c.workers, err = pool.Open(ctx, c.nc, store, pool.Options{Remember: c.cfg.Workers.Remember, Log: c.log}); err != nil {
		return fmt.Errorf("JetStream: %w", err)
	}
	defer c.workers.Close()
	sc.Wiring.Workers = c.workers
	if c.sched, err = sc.Open(); err != nil {
		return err
	}
	defer c.sched.Close()
	daemon.ReloadOnHangup(ctx, c.sched)
	if err := c.openSinks(ctx); err != nil {
		return err
	}

	parts := bridge.Parts{Store: store, Scheduler: c.sched, Clock: sc.Wiring.Clock, Log: c.log}
	link, err := c.openLink(ctx, parts)
	if err != nil {
		return err
	}
	c.link.Store(link)

	var background sync.WaitGroup
	ctx, stop := context.WithCancel(ctx)
	defer background.Wait()
	defer stop()
	background.Go(func() { link.Run(ctx) })
	background.Go(func() { rollouts.Run(ctx) })
	background.Go(func() { c.sinks.Run(ctx) })
	background.Go(func() { store.PublishEvents(ctx, c.sched.Published) })
	if c.own != nil {
		background.Go(func() { c.own.letIn(ctx, c.nc) })
		background.Go(func() { c.own.dropRevoked(ctx) })
	}

	c.log.Info("the cloud is running", "version", version.Version, "replica", store.Replica())
	return api.Run(ctx, c.cfg.Config.Config, api.Daemon{
		Scheduler: c.sched, Log: c.log, Trouble: c.trouble, Metrics: c.metrics,
		Ready: func() { c.service.Ready(func() { c.status() }) }, // which takes the lock of each part
		Routes: withRolloutRoutes(rollouts, c.withSinkRoutes(map[string]http.HandlerFunc{
			"GET /v1/status":            api.Serve(c.status),
			"GET /v1/vehicles":          api.Query(c.vehicles, "state", "limit", "next"),
			"GET /v1/workers":           api.Serve(c.listWorkers),
			"DELETE /v1/workers/{name}": api.Admin(api.Respond(c.forgetWorker)),
			"GET /v1/routes":            api.Serve(c.sharedRoutes),
			"PUT /v1/routes":            api.Admin(api.Respond(c.putRoutes)),
			"DELETE /v1/routes":         api.Admin(api.Respond(c.deleteRoutes)),
		})),
	})
}

func (c *cloud) trouble() string {
	if !c.nc.IsConnected() {
		return "no connection to NATS"
	}
	if c.own != nil && !c.own.JetStreamEnabled() {
		return "JetStream has stopped; see the log"
	}
	if !c.store.Answering() {
		return "JetStream does not answer; most of its servers must be up"
	}
	return ""
}

// Status is the answer of /v1/status.
type Status struct {
	Version   string          `json:"version"`
	UptimeSec int64           `json:"uptime_sec"`
	Problem   string          `json:"problem,omitempty"`
	Tasks     scheduler.Stats `json:"tasks"`
	scheduler.Condition
	Link     bridge.Status     `json:"link"`
	Vehicles int               `json:"vehicles"`
	Online   int               `json:"vehicles_online"`
	Replica  string            `json:"replica"`
	Replicas []jetstore.Member `json:"replicas,omitempty"`
	Sinks    []sink.Status     `json:"sinks,omitempty"`
}

func (c *cloud) status() Status {
	link, broker := c.link.Load(), "embedded"
	if c.own == nil {
		broker = "nats"
	}
	s := Status{Version: version.Version, UptimeSec: int64(time.Since(c.started).Seconds()), Problem: c.trouble(), Tasks: c.sched.Stats(), Condition: c.sched.Condition(), Link: link.Status(broker)}
	s.Vehicles, s.Online = link.Count()
	s.Sinks = c.sinks.Status()
	s.Replica, s.Replicas = c.store.Replica(), c.store.Members()
	return s
}

func (c *cloud) metrics(m api.Metrics) {
	s := c.status()
	m.Link(s.Link)
	m.Flag("storage_failing", "Whether JetStream cannot take tasks now.", s.Problem != "")
	m.Certificate("api_auth", c.cfg.Auth.Files)
	m.Certificate("mqtt", c.cfg.MQTT.Files)
	m.Certificate("nats", c.cfg.NATS.Files)
	fleetMetrics(m, c.link.Load().Vehicles(), time.Now())
	c.workerMetrics(m)
	c.sinkMetrics(m, s.Sinks)
	m.Gauge("replicas", "Replicas that this one takes to be alive.", float64(max(len(s.Replicas), 1)))
	if c.spans != nil {
		spans := c.spans.Stats()
		m.Counter("spans_exported", "Spans that the collector has taken.", spans.Exported)
		m.Counter("spans_dropped", "Spans lost to a full queue or a failing collector.", spans.Dropped)
	}
	m.Gauge("vehicles", "Vehicles that have been heard from.", float64(s.Online), "state", "online")
	m.Gauge("vehicles", "Vehicles that have been heard from.", float64(s.Vehicles-s.Online), "state", "offline")
}
