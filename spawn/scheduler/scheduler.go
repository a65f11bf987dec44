// Package scheduler accepts spawn requests, runs the ones that fit this node, and hands the others
// to a link. The gateway and the cloud both use it, each with its own store.
//
// An accepted task is on disk, resumes after a restart, and gets exactly one final event.
package scheduler

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"harnessgateway/internal/clock"
	"harnessgateway/internal/conf"
	"harnessgateway/internal/keylock"
	"harnessgateway/internal/task"
	"harnessgateway/internal/taskstore"
	"harnessgateway/spawn"
	"harnessgateway/spawn/internal/registry"
)

// Config describes a scheduler. Only Name is required, and StateDir unless Wiring brings a store.
type Config struct {
	Name     string // of this node: letters, digits and hyphens
	StateDir string
	Agents   string // the folder of manifests
	Node     Node
	Limits   Limits
	Log      *slog.Logger // nil discards

	// Wiring joins the scheduler to the rest of this module's programs. Others leave it zero.
	Wiring task.Wiring
}

// Limits bound what a scheduler keeps. A zero field takes the default, which suits a small board.
type Limits struct {
	MaxQueued     int        `yaml:"max_queued"`      // tasks waiting to run here; 1000
	MaxQueuedSize spawn.Size `yaml:"max_queued_size"` // the stored inputs of those to run here; 64Mi
	History       spawn.Size `yaml:"history"`         // finished tasks; 64Mi
}

// WithDefaults fills in the zero fields.
func (l Limits) WithDefaults() Limits {
	return Limits{cmp.Or(l.MaxQueued, 1000), cmp.Or(l.MaxQueuedSize, 64*spawn.MiB), cmp.Or(l.History, 64*spawn.MiB)}
}

// Scheduler is safe for concurrent use.
type Scheduler struct {
	cfg      Config
	store    task.Store
	ownStore io.Closer
	clock    *clock.Clock
	agents   *registry.Registry
	log      *slog.Logger

	idPrefix string
	idCount  atomic.Uint64
	keys     keylock.Set
	queue    *queue
	expiry   expiry
	vetting  chan struct{} // bounds the inputs from the link that are decompressed at once

	ctx  context.Context
	stop context.CancelFunc
	work sync.WaitGroup
}

// Open loads the manifests, resumes the unfinished tasks and starts to run them.
func Open(cfg Config) (*Scheduler, error) {
	var problems conf.Problems
	s := newScheduler(cfg, conf.Pos{File: cfg.Agents}, &problems)
	if err := problems.Err(); err != nil {
		return nil, err
	}
	if !spawn.ValidNode(cfg.Name) {
		return nil, fmt.Errorf("node name %q is not letters, digits and hyphens", cfg.Name)
	}
	if s.store == nil {
		store, err := taskstore.Open(cfg.StateDir, taskstore.Options{History: s.cfg.Limits.History, Log: s.log})
		if err != nil {
			return nil, err
		}
		s.store, s.ownStore = store, store
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	for r, err := range s.store.Local(s.ctx) {
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
		s.queue.resume(r)
	}
	s.work.Go(s.dispatch)
	s.work.Go(s.expire)
	return s, nil
}

func newScheduler(cfg Config, agentsAt conf.Pos, problems *conf.Problems) *Scheduler {
	cfg.Node, cfg.Limits = cfg.Node.withDefaults(cfg.Name), cfg.Limits.WithDefaults()
	return &Scheduler{
		cfg: cfg, store: cfg.Wiring.Store,
		clock:  cmp.Or(cfg.Wiring.Clock, clock.New(clock.Host())),
		log:    cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)),
		agents: registry.Load(cfg.Agents, agentsAt, problems),
		// 50 random bits keep ids apart when the state is wiped and the clock starts over.
		idPrefix: "_" + cfg.Name + "_" + strings.ToLower(rand.Text()[:10]),
		vetting:  make(chan struct{}, runtime.GOMAXPROCS(0)),
		queue:    newQueue(cfg.Node, cfg.Limits),
		expiry:   expiry{sooner: make(chan struct{}, 1)},
	}
}

// Close kills the running agents. Their tasks run again at the next Open.
func (s *Scheduler) Close() error {
	s.stop()
	s.work.Wait()
	if s.ownStore != nil {
		return s.ownStore.Close()
	}
	return nil
}

func (s *Scheduler) newID(now clock.Stamp) string {
	return strconv.FormatInt(max(now.WallMS, 0), 10) + s.idPrefix + strconv.FormatUint(s.idCount.Add(1), 10)
}

// wake tells the link that the task has something for its peer.
func (s *Scheduler) wake(r *task.Record) {
	if r.Phase().Outgoing() && s.cfg.Wiring.Wake != nil {
		s.cfg.Wiring.Wake(r.Peer())
	}
}

// Stats are a scheduler's present figures.
type Stats struct {
	Queued    int    `json:"queued"`
	Running   int    `json:"running"`
	Forwarded int    `json:"forwarded"` // waiting for the link, or for a result over it
	Finished  int    `json:"finished"`  // and still kept
	Forgotten uint64 `json:"forgotten"` // finished tasks that gave way since the start
}

// Stats returns the present figures.
func (s *Scheduler) Stats() Stats {
	u := s.store.Usage()
	running := s.queue.runningNow()
	return Stats{
		Queued: max(0, u.Tasks[task.Local]-running), Running: running,
		Forwarded: u.Tasks[task.Waiting] + u.Tasks[task.Stub] + u.Tasks[task.Away],
		Finished:  u.Tasks[task.Returning] + u.Tasks[task.Done], Forgotten: u.Forgotten,
	}
}

// Agents lists the types that this node knows.
func (s *Scheduler) Agents() []spawn.Agent {
	agents := []spawn.Agent{}
	for _, m := range s.agents.All() {
		agents = append(agents, spawn.Agent{
			AgentType: m.AgentType, Description: m.Description, InputSchema: m.InputSchema, OutputSchema: m.OutputSchema,
			Constraints: m.Constraints, Local: s.cannotRun(m, m.Constraints) == nil,
		})
	}
	return agents
}
