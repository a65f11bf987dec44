package scheduler

import (
	"os"
	"path/filepath"
	"testing"

	"harnessgateway/internal/task"
	"harnessgateway/spawn"
)

// A run that parked on such a step would be woken at once, and might park again before it had read the result.
func TestAStepThatHasFinishedIsNotAway(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, agents := t.Context(), t.TempDir()
	check(os.WriteFile(filepath.Join(agents, "far.yaml"), []byte("agent_type: far_v1"), 0o644))
	w, err := OpenWired(Config{Name: "truck-1", StateDir: t.TempDir(), Agents: agents}, task.Wiring{Linked: true})
	check(err)
	defer w.Close()
	run := runHost{&drive{s: w.core, task: w.newRecord()}}
	step, err := w.spawnChild(ctx, run.task, child{key: "step", request: spawn.Request{AgentType: "far_v1", InputData: spawn.Object{}}})
	check(err)
	if id, away := run.Away(ctx, "step"); id != step || !away {
		t.Fatalf("in the outbox, Away gives %q and %t", id, away)
	}
	check(w.Conclude(ctx, task.Cloud, step, task.State{Steps: []task.Step{task.Failure(w.clock, spawn.CodeTimeout, "too slow")}}))
	if _, away := run.Away(ctx, "step"); away {
		t.Error("the step is still away after its result")
	}
}
