//go:build system

package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"harnessgateway/bridge"
	"harnessgateway/internal/clock"
	"harnessgateway/internal/rig/rigtest"
	"harnessgateway/internal/task"
	"harnessgateway/spawn"
)

// load keeps tasks coming, through both replicas' APIs and from vehicles on every server.
type load struct {
	stop      context.CancelFunc
	senders   sync.WaitGroup
	completed atomic.Int64 // of the callers' tasks
	spawned   atomic.Int64 // by the vehicles

	mu      sync.Mutex
	callers map[string]string // the key, by task
	results map[string]*task.Record
}

func startLoad(t *testing.T, brokers []string, replicas []*rigtest.Daemon, types ...string) *load {
	ctx, stop := context.WithCancel(t.Context())
	l := &load{stop: stop, callers: map[string]string{}, results: map[string]*task.Record{}}
	t.Cleanup(l.senders.Wait)
	const pause = 100 * time.Millisecond
	for caller := range 2 * len(types) {
		l.senders.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				l.call(t.Context(), replicas, n, spawn.Request{TaskID: fmt.Sprint(caller, "-", n), AgentType: types[caller%len(types)]})
				time.Sleep(pause)
			}
		})
	}
	input, err := task.Encode(spawn.Object{"key": "vehicle"})
	rigtest.Check(t, err)
	for i := range 2 * len(brokers) {
		cfg := bridge.Config{Broker: "mqtt://" + brokers[i%len(brokers)], Timeout: 3 * time.Second, MaxBackoff: 500 * time.Millisecond}
		v := bridge.NewSimulated(fmt.Sprint("truck-", i), cfg, clock.New(clock.Host()), slog.New(slog.DiscardHandler), func(r *task.Record) {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.results[r.ID] = r
		})
		t.Cleanup(v.Close)
		go v.Run(t.Context())
		l.senders.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				l.spawned.Add(1)
				v.Spawn(types[n%len(types)], input)
				time.Sleep(4 * pause)
			}
		})
	}
	return l
}

// call is a careful client: it repeats a request under its key, at the other replica, until one
// answers, and then waits for the task's end likewise.
func (l *load) call(ctx context.Context, replicas []*rigtest.Daemon, turn int, req spawn.Request) {
	req.InputData = spawn.Object{"key": req.TaskID}
	for ; ctx.Err() == nil; turn++ {
		try, cancel := context.WithTimeout(ctx, 3*time.Second)
		c := replicas[turn%len(replicas)].Client
		id, err := c.Spawn(try, req)
		if err == nil {
			l.mu.Lock()
			l.callers[id] = req.TaskID
			l.mu.Unlock()
			_, err = c.Wait(try, id)
		}
		if cancel(); err == nil {
			l.completed.Add(1)
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func (l *load) goesOn(t *testing.T, when string) {
	t.Helper()
	start, from := time.Now(), l.completed.Load()
	rigtest.Eventually(t, func() error {
		if n := l.completed.Load() - from; n < 30 {
			return fmt.Errorf("only %d tasks have ended %s", n, when)
		}
		return nil
	})
	t.Logf("30 more tasks ended %s, in %.1fs", when, time.Since(start).Seconds())
}

// whole waits until every stream is in three current copies, since two servers may not fail at once.
func whole(t *testing.T, url string) {
	t.Helper()
	nc, err := nats.Connect(url)
	rigtest.Check(t, err)
	defer nc.Close()
	js, err := jetstream.New(nc)
	rigtest.Check(t, err)
	rigtest.Eventually(t, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		var problem error
		streams := js.ListStreams(ctx)
		for info := range streams.Info() {
			if c := info.Cluster; c == nil || c.Leader == "" || len(c.Replicas) != 2 || !c.Replicas[0].Current || !c.Replicas[1].Current {
				problem = fmt.Errorf("stream %s is not in three current copies", info.Config.Name)
			}
		}
		return errors.Join(problem, streams.Err())
	})
}

func TestSystemEachProcessIsKilledInTurn(t *testing.T) {
	servers := rigtest.StartNATS(t, 3, "")
	slow := rigtest.Endpoint(t, func(input spawn.Object) spawn.Object {
		time.Sleep(100 * time.Millisecond) // so that a kill finds tasks under way
		return input
	})
	a, b := replicas(t, servers, "", rigtest.Agent(echo, slow, "constraints: {timeout_sec: 600}"))
	l := startLoad(t, servers.MQTT, []*rigtest.Daemon{a, b}, echo)
	l.goesOn(t, "at the start")

	for i, server := range servers.Servers {
		whole(t, servers.URL)
		server.Kill()
		l.goesOn(t, fmt.Sprintf("without NATS server %d", i+1))
		server.Restart()
	}
	for i, replica := range []*rigtest.Daemon{a, b} {
		serving(2, a, b)
		replica.Kill()
		l.goesOn(t, fmt.Sprintf("without replica %d", i+1))
		replica.Server.Restart()
	}
	l.stop()
	l.senders.Wait()

	rigtest.Eventually(t, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if int64(len(l.results)) != l.spawned.Load() {
			return fmt.Errorf("the vehicles have %d results for %d tasks", len(l.results), l.spawned.Load())
		}
		return nil
	})
	if int64(len(l.callers)) != l.completed.Load() {
		t.Errorf("%d keys made %d tasks", l.completed.Load(), len(l.callers))
	}
	keys := l.callers
	for id, r := range l.results {
		if keys[id] = "vehicle"; r.Status() != spawn.Completed {
			t.Errorf("a vehicle's task ended as %+v", r.Steps)
		}
	}
	var ids []string
	for task, err := range b.Client.Tasks(t.Context(), spawn.Filter{Limit: spawn.MaxLimit}) {
		rigtest.Check(t, err)
		wantOutput(t, task, "key", keys[task.TaskID])
		ids = append(ids, task.TaskID)
	}
	events, again := published(t, servers.URL, ids...), 0
	for _, list := range events {
		if len(list) > 4 {
			again++
		}
	}
	if len(ids) != len(keys) || len(events) != len(keys) {
		t.Errorf("of %d tasks, %d are listed and %d have events", len(keys), len(ids), len(events))
	}
	t.Logf("%d tasks ended once each; %d of them were started again", len(ids), again)
}
