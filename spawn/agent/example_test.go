package agent_test

import (
	"context"
	"errors"
	"os"

	"harnessgateway/spawn"
	"harnessgateway/spawn/agent"
)

type braking struct {
	SpeedKPH float64 `json:"speed_kph"`
}

type verdict struct {
	Severity float64 `json:"severity"`
}

func triage(_ context.Context, _ *agent.Task, in braking) (verdict, error) {
	if in.SpeedKPH < 0 {
		return verdict{}, errors.New("a speed cannot be negative")
	}
	return verdict{Severity: min(in.SpeedKPH/120, 1)}, nil
}

func Example() {
	defer feed(`{"speed_kph": 90}`)() // as the scheduler would

	agent.Main(triage)
	// Output: {"severity":0.75}
}

func ExampleTask_Ask() {
	defer feed(`{"speed_kph": 90}`)()

	agent.Main(func(ctx context.Context, task *agent.Task, in spawn.Object) (spawn.Object, error) {
		opinion, err := task.Ask(ctx, spawn.Message{Capability: "triage", Traits: []string{"cautious"}, Data: in})
		if refusal, ok := errors.AsType[*spawn.Error](err); ok {
			return spawn.Object{"no_opinion": refusal.Code}, nil // here, there is no scheduler to ask
		}
		return opinion, err
	})
	// Output: {"no_opinion":"PERMISSION_DENIED"}
}

// feed puts text on os.Stdin.
func feed(text string) (restore func()) {
	r, w, err := os.Pipe()
	if err != nil {
		panic(err)
	}
	if _, err := w.WriteString(text); err != nil {
		panic(err)
	}
	w.Close()
	stdin := os.Stdin
	os.Stdin = r
	return func() { os.Stdin = stdin; r.Close() }
}
