package scheduler_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"harnessgateway/spawn"
	"harnessgateway/spawn/scheduler"
)

func Example() {
	state, err := os.MkdirTemp("", "state")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(state)
	s, err := scheduler.Open(scheduler.Config{Name: "bench-1", StateDir: state, Agents: "testdata/agents"})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer s.Close()

	ctx := context.Background()
	id, err := s.Submit(ctx, scheduler.Caller{}, spawn.Request{AgentType: "echo_v1", InputData: spawn.Object{"speed_kph": 61.5}})
	if err != nil {
		fmt.Println(err)
		return
	}
	task, err := s.Wait(ctx, id)
	fmt.Println(task.Status, task.Output, err)
	// Output: completed map[speed_kph:61.5] <nil>
}
