package scheduler_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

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

func ExampleConfig() {
	state, err := os.MkdirTemp("", "state")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(state)
	maps, err := filepath.Abs("testdata")
	if err != nil {
		fmt.Println(err)
		return
	}
	s, err := scheduler.Open(scheduler.Config{
		Name: "bench-1", StateDir: state, Agents: "testdata/agents",
		Node: scheduler.Node{Permissions: map[string]scheduler.Grant{
			"read_maps": {Read: []scheduler.Path{scheduler.Path(maps)}, Env: map[string]string{"MAPS": maps}},
		}},
		Isolation: scheduler.Isolation{Mode: "partial", MaxDepth: 4},
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer s.Close()
	for _, a := range s.Agents() {
		fmt.Println(a.AgentType, "runs here:", a.Local)
	}
	// Output: echo_v1 runs here: true
}
