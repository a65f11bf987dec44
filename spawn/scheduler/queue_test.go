package scheduler

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"harnessgateway/spawn"
)

func TestBackoff(t *testing.T) {
	for retries, seconds := range []int{1, 2, 4, 8, 16, 32, 60, 60} {
		exponential := time.Duration(seconds) * time.Second
		if got := [...]time.Duration{backoff("", retries), backoff(spawn.RetryExponential, retries), backoff(spawn.RetryFixed, retries)}; got != [...]time.Duration{exponential, exponential, time.Second} {
			t.Errorf("after %d retries: %v", retries, got)
		}
		var draws []time.Duration
		for range 200 {
			draws = append(draws, backoff(spawn.RetryJitter, retries))
		}
		if lo, hi := slices.Min(draws), slices.Max(draws); lo > exponential/2 || hi < exponential/2 || hi > exponential {
			t.Errorf("jitter after %d retries spans %v to %v", retries, lo, hi)
		}
	}
}

func testQueue() *queue {
	q := newQueue(Node{CPU: 1, Memory: spawn.GiB}, Limits{}.WithDefaults())
	q.configure(map[string]laneKind{
		"once": {}, "resident": {shared: true, limit: 3, need: resources{milli: 250}}, "endpoint": {free: true, limit: 2},
	})
	return q
}

func enqueue(t *testing.T, q *queue, id, agentType string, milli int64, rank time.Duration) {
	t.Helper()
	j := &job{id: id, agentType: agentType, need: resources{milli: milli}, rank: time.Unix(0, 0).Add(rank)}
	if err := q.reserve(j, true); err != nil {
		t.Fatal(err)
	}
	q.push(j)
}

// The node is never overfull, and a job of any size gets its turn under a stream of newer ones
// that have the highest priority.
func TestQueueKeepsItsBoundsAndStarvesNoJob(t *testing.T) {
	for seed := range uint64(50) {
		rng, q := rand.New(rand.NewPCG(seed, 0)), testQueue()
		var running []*job
		started := false
		for now := range 1000 {
			if now == 20 {
				enqueue(t, q, "large", "once", 1000, time.Duration(now)*time.Second)
			}
			if waiting, _, _ := q.load(); waiting < 30 {
				agentType := []string{"once", "resident", "endpoint"}[rng.IntN(3)]
				enqueue(t, q, strconv.Itoa(now), agentType, 1+rng.Int64N(500), time.Duration(now)*time.Second-spawn.MaxPriority*headStart)
			}
			for j := q.take(); j != nil; j = q.take() {
				running, started = append(running, j), started || j.id == "large"
			}
			if !q.used.fits(q.total) || q.lanes["resident"].active > 3 || q.lanes["endpoint"].active > 2 {
				t.Fatalf("seed %d: over the limits with %v", seed, q.used)
			}
			if i := rng.IntN(len(running) + 1); i < len(running) {
				q.stopped(running[i])
				q.remove(running[i].id)
				running = slices.Delete(running, i, i+1)
			}
		}
		for _, j := range running {
			q.stopped(j)
		}
		if !started || q.used != (resources{}) || q.shared != (resources{}) {
			t.Fatalf("seed %d: the large job started: %v; %v is still in use", seed, started, q.used)
		}
	}
}

func TestAWaitingParentLendsItsPlace(t *testing.T) {
	q := testQueue()
	enqueue(t, q, "parent", "once", 1000, 0)
	parent := q.take()
	enqueue(t, q, "child", "once", 1000, 1)
	if q.take() != nil {
		t.Fatal("the child ran beside its parent")
	}
	end := q.await("parent", "child")
	child := q.take()
	if child == nil {
		t.Fatal("the child did not get the place")
	}
	q.stopped(child)
	end()
	q.stopped(parent)
	if q.used != (resources{}) {
		t.Errorf("%v is still in use", q.used)
	}
}

func TestARousedJobKeepsItsTurn(t *testing.T) {
	q := testQueue()
	enqueue(t, q, "parked", "endpoint", 0, time.Minute)
	enqueue(t, q, "other", "endpoint", 0, time.Hour)
	parked, _ := q.take(), q.take()
	enqueue(t, q, "urgent", "endpoint", 0, 0)
	q.rouse(parked)
	if j := q.take(); j != parked {
		t.Errorf("%s took the turn", j.id)
	}
	if waiting, running, _ := q.load(); waiting != 1 || running != 2 {
		t.Errorf("%d wait and %d run", waiting, running)
	}
}
