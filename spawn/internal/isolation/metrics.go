package isolation

import "github.com/prometheus/client_golang/prometheus"

// Why a message is refused: the values of a label, and of spawn.Error's Rule.
const (
	ruleMessage    = "message"
	ruleRoute      = "route"
	rulePermission = "permission"
	ruleLabel      = "label"
	ruleLimit      = "limit"
	ruleDelivery   = "delivery"
)

type metrics struct {
	sent, rejected   *prometheus.CounterVec
	trimmed, retries prometheus.Counter
	maskingTime      prometheus.Histogram
}

func newMetrics() *metrics {
	counter := func(name, help string) prometheus.CounterOpts {
		return prometheus.CounterOpts{Name: "harness_handoff_" + name + "_total", Help: help}
	}
	m := &metrics{
		sent:     prometheus.NewCounterVec(counter("messages", "Messages between agents that were stored, by mode of masking."), []string{"mode"}),
		rejected: prometheus.NewCounterVec(counter("rejected", "Messages between agents that were refused."), []string{"reason"}),
		trimmed:  prometheus.NewCounter(counter("trimmed_bytes", "Shared context that no receiver depended on, in bytes of CBOR.")),
		retries:  prometheus.NewCounter(counter("retries", "Repeated deliveries of messages between agents.")),
		maskingTime: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "harness_handoff_masking_duration_seconds", Help: "Time to route, trim and mask one message.",
			Buckets: []float64{25e-6, 50e-6, 100e-6, 200e-6, 500e-6, 1e-3, 5e-3, 25e-3, 0.1},
		}),
	}
	for _, mode := range modes {
		m.sent.WithLabelValues(mode)
	}
	for _, reason := range []string{ruleMessage, ruleRoute, rulePermission, ruleLabel, ruleLimit, ruleDelivery} {
		m.rejected.WithLabelValues(reason)
	}
	return m
}

// Describe implements prometheus.Collector.
func (m *metrics) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(m, out) }

// Collect implements prometheus.Collector.
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	for _, c := range []prometheus.Collector{m.sent, m.rejected, m.trimmed, m.retries, m.maskingTime} {
		c.Collect(out)
	}
}
