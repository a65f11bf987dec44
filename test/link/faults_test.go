package link_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"harnessgateway/bridge"
	"harnessgateway/internal/rig"
	"harnessgateway/internal/rig/rigtest"
	"harnessgateway/spawn"
)

func TestEveryTaskHasOneResultThroughFaults(t *testing.T) {
	t.Parallel()
	survive(t, rigtest.NewCloud(t, ""), nil, 400)
}

// A fault does its harm, calls pause for as long as that is to last, and ends it.
type fault struct {
	name string
	do   func(pause func())
}

func (f fleet) faults(broker *rigtest.Mosquitto) []fault {
	kill := func(s interface {
		Kill()
		Restart()
	}) func(func()) {
		return func(pause func()) { s.Kill(); pause(); s.Restart() }
	}
	during := func(harm ...func()) func(func()) {
		return func(pause func()) {
			for _, h := range harm {
				h()
				pause()
			}
			f.link.Restore()
		}
	}
	towards := func(to rig.Side) func() { return func() { f.link.StallTowards(to) } }
	halfOpen := func(closed rig.Side) func(func()) { return func(func()) { f.link.HalfOpen(closed) } }
	list := []fault{
		{"kill the gateway", kill(f.truck)},
		{"kill the cloud", kill(f.cloud)},
		{"cut", during(f.link.Cut)},
		{"stall", during(f.link.Stall)},
		{"lose what goes down", during(towards(rig.Vehicle), f.link.Cut)},
		{"lose what goes up", during(towards(rig.Cloud), f.link.Cut)},
		{"half-open at the vehicle", halfOpen(rig.Cloud)},
		{"half-open at the broker", halfOpen(rig.Vehicle)},
	}
	if broker != nil { // the embedded one dies with the cloud
		list = append(list, fault{"kill the broker", kill(broker)})
	}
	return list
}

// survive spawns tasks in both directions while faults come in a seeded order. HARNESS_TASKS and
// HARNESS_SEED make another run.
func survive(t *testing.T, cloud *rigtest.Daemon, broker *rigtest.Mosquitto, usual int) {
	tasks, seed := rigtest.Setting(t, "HARNESS_TASKS", usual), rigtest.Setting(t, "HARNESS_SEED", 1)
	const quick = "{keep_alive: 2s, timeout: 1500ms}"
	f := fleetOf(t, cloud.Configure("mqtt: "+quick), "{tasks: {max_queued: 100000}, cloud: "+quick+"}")
	runs := serveAgents(t, f)
	f.link.SetShape(rig.Shape{Delay: 10 * time.Millisecond})
	f.online()

	ctx, stop := context.WithCancel(t.Context())
	var background sync.WaitGroup
	defer background.Wait()
	defer stop()
	watchers := []*watcher{{Daemon: f.truck}, {Daemon: f.cloud}}
	for _, w := range watchers {
		background.Go(func() { w.run(ctx) })
	}

	r, faults := rand.New(rand.NewPCG(uint64(seed), 0)), f.faults(broker)
	rounds := len(faults) * max(1, tasks/100/len(faults))
	ids := make([]string, tasks)
	for round := range rounds {
		if round%len(faults) == 0 {
			r.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
		}
		// Each fault strikes a link that works again, in the middle of this round's tasks.
		linkIs(f.truck, bridge.Connected)
		from, to := tasks*round/rounds, tasks*(round+1)/rounds
		strike, struck := from+r.IntN(to-from), make(chan struct{})
		submitted := make(chan error, 1)
		background.Go(func() {
			var g errgroup.Group
			g.SetLimit(4)
			for n := from; n < to; n++ {
				g.Go(func() error { return f.insist(ctx, seed, n, &ids[n]) })
				if n == strike {
					close(struck)
				}
			}
			submitted <- g.Wait()
		})
		<-struck
		faults[round%len(faults)].do(func() { time.Sleep(time.Duration(r.IntN(600)) * time.Millisecond) })
		rigtest.Check(t, <-submitted)
		// Without this, the next fault might be what ends a half-open connection.
		f.cloud.Await(ids[to-1])
		f.truck.Await(ids[to-1])
	}

	for _, d := range []*rigtest.Daemon{f.truck, f.cloud} {
		until(d, func(s status) bool { return s.Tasks.Forwarded == 0 })
	}
	sameResults(t, ids, f.truck, f.cloud)
	for _, w := range watchers {
		w.check(t, ids)
	}
	t.Logf("seed %d: %d tasks through %d faults, with %d runs of agents and %d connections", seed, tasks, rounds, runs.Load(), f.link.Traffic().Connections)
}

// insist repeats a request under one idempotency key until its daemon is up and takes it.
func (f fleet) insist(ctx context.Context, seed, n int, id *string) error {
	r := rand.New(rand.NewPCG(uint64(seed), uint64(n)))
	size := r.IntN(300)
	if r.IntN(50) == 0 {
		size = r.IntN(300 << 10)
	}
	input := spawn.Object{"n": n, "data": rigtest.NoiseText(r.Uint64(), size)}
	at, req := f.truck, spawn.Request{AgentType: echo, InputData: input}
	if r.IntN(10) == 0 {
		at, req = f.cloud, forVehicle(input)
	}
	req.TaskID, req.Constraints.Priority = strconv.Itoa(n), new(r.IntN(spawn.MaxPriority+1))
	req.Constraints.TimeoutSec = rigtest.Patience.Seconds()
	ctx, cancel := context.WithTimeout(ctx, rigtest.Patience)
	defer cancel()
	return rig.Wait(ctx, func(ctx context.Context) (err error) {
		*id, err = at.Client.Spawn(ctx, req)
		return err
	})
}

// serveAgents gives both ends an agent whose output differs with each run, so that a second
// result could not pass for the first.
func serveAgents(t *testing.T, f fleet) *atomic.Int64 {
	var runs atomic.Int64
	run := rigtest.Endpoint(t, func(input spawn.Object) spawn.Object {
		input["run"] = runs.Add(1)
		return input
	})
	f.cloud.Write(rigtest.Agent(echo, run))
	f.cloud.Write(rigtest.Agent(poke))
	f.truck.Write(rigtest.Agent(poke, run))
	return &runs
}

// sameResults wants each side to have these tasks and no others, completed once and alike.
func sameResults(t *testing.T, ids []string, sides ...*rigtest.Daemon) {
	t.Helper()
	results := map[string]any{}
	for _, d := range sides {
		listed := 0
		for task, err := range d.Client.Tasks(t.Context(), spawn.Filter{Limit: spawn.MaxLimit}) {
			rigtest.Check(t, err)
			listed++
			number, _ := task.InputData["n"].(json.Number)
			n, err := strconv.Atoi(string(number))
			first, seen := results[task.TaskID]
			switch out := task.Output; {
			case err != nil || ids[n] != task.TaskID:
				t.Fatalf("%s: %s is not the task that was accepted as number %s", d.Args[2], task.TaskID, number)
			case task.Status != spawn.Completed || finals(task.Events) != 1:
				t.Fatalf("%s: %s is %s (%s), with %d final events", d.Args[2], task.TaskID, task.Status, task.ErrorMessage, finals(task.Events))
			case out["n"] != number || out["data"] != task.InputData["data"] || seen && out["run"] != first:
				t.Fatalf("%s: %s has the output of task %v and run %v; the other side has run %v", d.Args[2], task.TaskID, out["n"], out["run"], first)
			}
			results[task.TaskID] = task.Output["run"]
		}
		if listed != len(ids) || len(results) != len(ids) {
			t.Fatalf("%s lists %d tasks, with %d ids so far, want %d", d.Args[2], listed, len(results), len(ids))
		}
	}
}

// watcher follows a daemon's events across its restarts, and counts the final ones.
type watcher struct {
	*rigtest.Daemon

	mu     sync.Mutex
	finals map[string]int
	gaps   int
}

func (w *watcher) run(ctx context.Context) {
	cursor := spawn.Oldest
	_ = rig.Wait(ctx, func(ctx context.Context) error { // ends with ctx
		for n, err := range w.Client.Events(ctx, cursor) {
			if err != nil {
				return err
			}
			cursor = n.Cursor
			w.see(n.Event)
		}
		return nil
	})
}

func (w *watcher) see(e spawn.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.finals == nil {
		w.finals = map[string]int{}
	}
	if isFinal(e) {
		w.finals[e.TaskID]++
	} else if e.Type == spawn.EventGap {
		w.gaps++
	}
}

// check allows a final event to be missing only where the stream has said so.
func (w *watcher) check(t *testing.T, ids []string) {
	t.Helper()
	rigtest.Eventually(t, func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, id := range ids {
			if n := w.finals[id]; n > 1 {
				t.Fatalf("%s: %d final events for %s", w.Args[2], n, id)
			} else if n == 0 && w.gaps == 0 {
				return fmt.Errorf("%s: no final event for %s", w.Args[2], id)
			}
		}
		t.Logf("%s: its event stream had %d final events and %d gaps", w.Args[2], len(w.finals), w.gaps)
		return nil
	})
}
