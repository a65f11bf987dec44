package scheduler

import (
	"fmt"
	"testing"
	"time"

	"harnessgateway/spawn"
)

func vehicleJob(vehicle string, n, priority int) *job {
	return &job{id: fmt.Sprint(vehicle, n), agentType: "endpoint", vehicle: vehicle, size: 100, rank: time.Now().Add(-time.Duration(priority) * headStart)}
}

func TestFloodingVehiclesLeaveRoomInTheQueue(t *testing.T) {
	for name, limits := range map[string]Limits{"by count": {MaxQueued: 1000}, "by size": {MaxQueued: 1 << 20, MaxQueuedSize: 100_000}} {
		q := newQueue(Node{CPU: 1, Memory: spawn.GiB}, limits.WithDefaults())
		for n := range 2000 {
			for _, flooder := range []string{"a", "b", "c"} {
				_ = q.reserve(vehicleJob(flooder, n, 5), false)
			}
		}
		if waiting, _, _ := q.load(); waiting < 740 || waiting > 760 {
			t.Errorf("%s: three flooders hold %d of 1000 places", name, waiting)
		}
		for n := range 100 {
			if err := q.reserve(vehicleJob("quiet", n, 5), false); err != nil {
				t.Fatalf("%s: task %d of another vehicle: %v", name, n, err)
			}
		}
		for id := range q.byID {
			q.remove(id)
		}
		if len(q.shares) != 0 {
			t.Errorf("%s: an empty queue has shares %v", name, q.shares)
		}
	}
}

func TestVehiclesTakeTurnsWhateverPriorityAFlooderClaims(t *testing.T) {
	q := testQueue()
	add := func(j *job) {
		if err := q.reserve(j, true); err != nil {
			t.Fatal(err)
		}
		q.push(j)
	}
	for n := range 500 {
		add(vehicleJob("flooder", n, spawn.MaxPriority))
	}
	for n := range 5 {
		add(vehicleJob("quiet", n, spawn.DefaultPriority))
	}
	add(vehicleJob("quiet", 5, spawn.MaxPriority))
	var order []string
	for range 12 {
		j := q.take()
		if j.vehicle == "quiet" {
			order = append(order, j.id)
		}
		q.stopped(j)
		q.remove(j.id)
	}
	if fmt.Sprint(order) != "[quiet5 quiet0 quiet1 quiet2 quiet3 quiet4]" {
		t.Errorf("in twelve turns the quiet vehicle had %v", order)
	}
}
