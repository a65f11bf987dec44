package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"harnessgateway/spawn"
	"harnessgateway/spawn/client"
)

// This needs a running gateway that has the agent.
func Example() {
	ctx := context.Background()
	c := client.New("127.0.0.1:8080", client.Options{})
	defer c.Close()

	id, err := c.Spawn(ctx, spawn.Request{AgentType: "brake_triage_v1", InputData: spawn.Object{"speed_kph": 90}})
	if refusal, ok := errors.AsType[*spawn.Error](err); ok {
		log.Printf("refused as %s: %v", refusal.Code, refusal)
		return
	} else if err != nil {
		log.Print(err)
		return
	}
	task, err := c.Wait(ctx, id) // a task that has failed is no error here
	fmt.Println(task.Status, task.Output, task.ErrorCode, err)
}
