package api

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"harnessgateway/bridge"
)

// Metrics receives a program's figures at each scrape, so nothing is counted twice or kept for
// it in between. Labels are names and values in turn.
type Metrics struct{ out chan<- prometheus.Metric }

// Gauge reports a present value.
func (m Metrics) Gauge(name, help string, value float64, labels ...string) {
	m.add(prometheus.GaugeValue, name, help, value, labels)
}

// Counter reports a count since the start.
func (m Metrics) Counter(name, help string, value uint64, labels ...string) {
	m.add(prometheus.CounterValue, name+"_total", help, float64(value), labels)
}

// Flag reports a state as 0 or 1.
func (m Metrics) Flag(name, help string, on bool, labels ...string) {
	var value float64
	if on {
		value = 1
	}
	m.Gauge(name, help, value, labels...)
}

func (m Metrics) add(kind prometheus.ValueType, name, help string, value float64, labels []string) {
	var names, values []string
	for pair := range slices.Chunk(labels, 2) {
		names, values = append(names, pair[0]), append(values, pair[1])
	}
	desc := prometheus.NewDesc("harness_"+name, help, names, nil)
	metric, err := prometheus.NewConstMetric(desc, kind, value, values...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	m.out <- metric
}

// Link reports an end of the link.
func (m Metrics) Link(s bridge.Status) {
	m.Flag("link_up", "Whether the link is connected.", s.State == bridge.Connected)
	m.Counter("link_connections", "Connections made to the broker.", s.Connections)
	m.Counter("link_sent", "Tasks and results sent, with repeats.", s.Sent)
	m.Counter("link_received", "Tasks and results received, with repeats.", s.Received)
	m.Counter("link_timeouts", "Times that a receipt did not come.", s.Timeouts)
	m.Counter("link_duplicates", "Tasks and results that were already stored.", s.Duplicates)
	m.Counter("link_unknown_results", "Results for tasks that this node does not know.", s.UnknownResults)
	m.Counter("link_unreadable", "Messages and entries that could not be read.", s.Unreadable)
	m.Counter("link_deferred", "Messages and entries left to come again, for want of room.", s.Deferred)
}

type collector struct{ Daemon }

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	m, s := Metrics{out}, c.Scheduler.Stats()
	for state, n := range map[string]int{"queued": s.Queued, "running": s.Running, "forwarded": s.Forwarded, "finished": s.Finished} {
		m.Gauge("tasks", "Tasks that this node keeps.", float64(n), "state", state)
	}
	m.Counter("tasks_forgotten", "Finished tasks that gave way to newer ones.", s.Forgotten)
	condition := c.Scheduler.Condition()
	m.Gauge("reload_faults", "Problems in the manifests, workflows and routes at the last load.", float64(len(condition.Faults)))
	for _, limit := range condition.Sandbox {
		m.Flag("sandbox_enforced", "Whether this host enforces one of the sandbox's limits.", limit.Enforced, "limit", limit.Name)
	}
	for _, a := range c.Scheduler.Agents() {
		if a.Mode != "" {
			m.Flag("agent_healthy", "Whether an agent of this node is in rotation.", a.Healthy, "agent_type", a.AgentType)
		}
	}
	c.Metrics(m)
}
