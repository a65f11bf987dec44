package link_test

import (
	"slices"
	"strings"
	"testing"

	"harnessgateway/bridge"
	"harnessgateway/spawn"
)

func TestABudgetHoldsBackLowPrioritiesAcrossRestarts(t *testing.T) {
	f := newFleet(t, "cloud: {budget: {monthly: 20Ki}}").online()
	wantEnd(t, f.truck.Spawn(heavy(5, 15<<10)), "", f.truck)
	spent := until(f.truck, func(s status) bool {
		return s.Link.OverLimit && s.Link.Total > f.link.Traffic().Up+f.link.Traffic().Down
	})
	presence(f.cloud, func(p bridge.Presence) bool { return strings.Contains(strings.Join(p.Health.Problems, " "), "budget") })

	held := f.truck.Spawn(heavy(7, 10))
	for _, restart := range []func(){func() {}, f.truck.Restart, func() { f.truck.Stop(); f.truck.Start() }} {
		restart()
		wantEnd(t, f.truck.Spawn(heavy(8, 10)), "", f.truck)
		wantUnknown(t, f.cloud, held)
		if now := statusOf(f.truck).Link; now.ThisMonth <= spent.Link.ThisMonth {
			t.Fatalf("%d bytes this month, after %d", now.ThisMonth, spent.Link.ThisMonth)
		}
	}

	f.truck.Configure("cloud: {budget: {monthly: 1Mi}}").Restart()
	wantEnd(t, held, "", f.truck)
}

func TestSmallTasksWaitForAnUrgentOrALargeOne(t *testing.T) {
	f := newFleet(t, "cloud: {max_delay: 1h}").online()
	heard := tap(t, f.cloud.MQTT, up)
	impatient := heavy(5, 10)
	impatient.Constraints.MaxDelaySec = new(0.0)

	for i, last := range []spawn.Request{heavy(8, 10), heavy(5, 6<<10), impatient} {
		ids := []string{f.truck.Spawn(heavy(5, 10)), f.truck.Spawn(heavy(5, 10))}
		f.truck.Restart() // a restart of the program alone releases nothing
		linkIs(f.truck, bridge.Connected)
		ids = append(ids, f.truck.Spawn(last))
		for _, id := range ids {
			wantEnd(t, id, "", f.truck)
		}
		heard.expect("the last task", func(m message) bool { return slices.Contains(m.Tasks, entry{ids[2]}) })
		if got := heard.batches(); len(got) != i+1 || len(got[i]) != 3 {
			t.Fatalf("the batches are %v", got)
		}
	}
}

func TestHeldTasksGoWhenTheFirstIsDue(t *testing.T) {
	f := newFleet(t, "cloud: {max_delay: 1h}").online()
	patient, brief := heavy(5, 10), heavy(5, 10)
	brief.Constraints.MaxDelaySec = new(0.5)
	ids := []string{f.truck.Spawn(patient), f.truck.Spawn(brief)}
	wantEnd(t, ids[0], "", f.truck)
	if waited := *wantEnd(t, ids[1], "", f.truck).Events[1].QueueTime; waited < 500 {
		t.Errorf("it was sent after %d ms", waited)
	}
}

func TestWithReplyNoneTheReceiptCompletesATask(t *testing.T) {
	f := newFleet(t, "").online()
	heard := tap(t, f.cloud.MQTT, down)
	none := spawn.Constraints{Reply: spawn.ReplyNone}

	running := f.truck.Spawn(spawn.Request{AgentType: slow, Constraints: none})
	if got := wantEnd(t, running, "", f.truck); len(got.Output) != 0 || got.NodeID != "cloud" || f.cloud.Task(running).Status.Final() {
		t.Errorf("the vehicle has %+v", got)
	}
	report := f.truck.Spawn(spawn.Request{AgentType: echo, InputData: spawn.Object{"door": "shut"}, Constraints: none})
	if got := wantEnd(t, report, "", f.truck, f.cloud); got.Output["door"] != "shut" {
		t.Errorf("the cloud has %+v", got)
	}

	// A result that was wanted comes after any that was not.
	wanted := f.truck.Spawn(heavy(0, 10))
	heard.expect("a result", func(m message) bool { return slices.Contains(m.Results, entry{wanted}) })
	if slices.ContainsFunc(heard.messages(), func(m message) bool { return slices.Contains(m.Results, entry{report}) }) {
		t.Error("the result has travelled back")
	}
}

func TestAStopSendsWhatWasHeld(t *testing.T) {
	f := newFleet(t, "cloud: {max_delay: 1h}").online()
	heard := tap(t, f.cloud.MQTT, up)
	ids := []string{f.truck.Spawn(heavy(5, 10)), f.truck.Spawn(heavy(5, 10))}
	f.truck.Stop()
	wantEnd(t, ids[1], "", f.cloud)
	heard.expect("both tasks", func(m message) bool { return slices.Equal(m.Tasks, []entry{{ids[0]}, {ids[1]}}) })

	// Neither a link that is down nor one that hangs keeps the gateway from stopping.
	for _, harm := range []func(){f.link.Stall, f.link.Cut} {
		harm()
		ids = append(ids, f.truck.Start().Spawn(heavy(5, 10)))
		f.truck.Stop()
	}
	f.link.Restore()
	f.truck.Configure("cloud: {max_delay: null}").Start()
	for _, id := range ids {
		wantEnd(t, id, "", f.truck)
	}
}
