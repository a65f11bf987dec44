package link_test

import (
	"testing"

	"harnessgateway/internal/rig/rigtest"
	"harnessgateway/spawn"
)

func TestATaskGoesToTheCloudAndBack(t *testing.T) {
	cloud := rigtest.NewCloud(t, "", rigtest.Agent("echo_v1", rigtest.Cat)).Start()
	link := rigtest.NewLink(t, cloud.MQTT)
	truck := rigtest.NewGateway(t, "truck-1", link.Addr(), "outbox: {max_size: 1Mi}", rigtest.Agent("echo_v1")).Start()
	done := truck.Await(truck.Spawn(spawn.Request{AgentType: "echo_v1", InputData: spawn.Object{"word": "brake"}}))
	if done.Output["word"] != "brake" || cloud.Await(done.TaskID).Origin.Vehicle != "truck-1" {
		t.Errorf("got %+v", done)
	}
}
