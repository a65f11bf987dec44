package scheduler

import (
	"regexp"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"harnessgateway/internal/task"
)

// metrics are the figures that have to be gathered as they happen.
type metrics struct {
	registry *prometheus.Registry

	validator, router, startLatency prometheus.Histogram
	duration                        *prometheus.HistogramVec
	tasks, failures, retries        *prometheus.CounterVec
	refused, runs                   *prometheus.CounterVec
}

func newMetrics() *metrics {
	m := &metrics{registry: prometheus.NewRegistry()}
	with := promauto.With(m.registry)
	seconds := func(name, help string, from float64) prometheus.HistogramOpts {
		return prometheus.HistogramOpts{Name: "harness_" + name + "_seconds", Help: help, Buckets: prometheus.ExponentialBuckets(from, 4, 9)}
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: "harness_" + name + "_total", Help: help}, labels)
	}
	m.validator = with.NewHistogram(seconds("validator_duration", "Checks of an input against its schema.", 1e-5))
	m.router = with.NewHistogram(seconds("router_duration", "Choices of a version and a node.", 1e-6))
	m.startLatency = with.NewHistogram(seconds("spawn_started_latency", "From a task's acceptance on this node to its first start.", 1e-3))
	m.duration = with.NewHistogramVec(seconds("task_duration", "The runs of the tasks that completed.", 1e-3), []string{"agent_type"})
	m.tasks = counter("spawn_tasks", "Tasks that reached a status.", "agent_type", "status")
	m.failures = counter("spawn_failures", "Tasks that failed.", "agent_type", "error_code")
	m.retries = counter("spawn_retries", "Failed attempts that were followed by another.", "agent_type")
	m.refused = counter("spawn_refusals", "Requests and firings that did not become a task.", "error_code")
	m.runs = counter("workflow_runs", "Runs of workflows that ended.", "workflow", "status", "degraded")
	return m
}

// knownCode keeps a code that another node made up from becoming a label.
var knownCode = regexp.MustCompile(`^[A-Z_]{1,24}$`)

func (m *metrics) step(agentType string, step task.Step) {
	m.tasks.WithLabelValues(agentType, string(step.Kind.Status())).Inc()
	switch {
	case step.Kind == task.Completed:
		m.duration.WithLabelValues(agentType).Observe(float64(step.MS) / 1000)
	case step.Kind == task.Failed && knownCode.MatchString(string(step.Code)):
		m.failures.WithLabelValues(agentType, string(step.Code)).Inc()
	}
}
