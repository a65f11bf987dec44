package scheduler

import (
	"regexp"

	"harnessgateway/internal/metrics"
	"harnessgateway/internal/task"
)

// meters are the figures that have to be gathered as they happen.
type meters struct {
	registry *metrics.Registry

	validator, router, startLatency, duration *metrics.Histogram
	tasks, failures, retries, refused, runs   *metrics.Counter
}

func newMeters() *meters {
	r := &metrics.Registry{}
	seconds := func(name, help string, from float64, labels ...string) *metrics.Histogram {
		return r.Histogram(name+"_seconds", help, metrics.Exponential(from, 4, 9), labels...)
	}
	return &meters{
		registry:     r,
		validator:    seconds("validator_duration", "Checks of an input against its schema.", 1e-5),
		router:       seconds("router_duration", "Choices of a version and a node.", 1e-6),
		startLatency: seconds("spawn_started_latency", "From a task's acceptance on this node to its first start.", 1e-3),
		duration:     seconds("task_duration", "The runs of the tasks that completed.", 1e-3, "agent_type"),
		tasks:        r.Counter("spawn_tasks", "Tasks that reached a status.", "agent_type", "status"),
		failures:     r.Counter("spawn_failures", "Tasks that failed.", "agent_type", "error_code"),
		retries:      r.Counter("spawn_retries", "Failed attempts that were followed by another.", "agent_type"),
		refused:      r.Counter("spawn_refusals", "Requests and firings that did not become a task.", "error_code"),
		runs:         r.Counter("workflow_runs", "Runs of workflows that ended.", "workflow", "status", "degraded"),
	}
}

// knownCode keeps a code that another node made up from becoming a label.
var knownCode = regexp.MustCompile(`^[A-Z_]{1,24}$`)

func (m *meters) step(agentType string, step task.Step) {
	m.tasks.Inc(agentType, string(step.Kind.Status()))
	switch {
	case step.Kind == task.Completed:
		m.duration.Observe(float64(step.MS)/1000, agentType)
	case step.Kind == task.Failed && knownCode.MatchString(string(step.Code)):
		m.failures.Inc(agentType, string(step.Code))
	}
}
