package telemetry

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/antidote-mq/antidote/policy"
)

// Connections adds the count of apps' connections to the listener. Call it once.
func (m *Metrics) Connections() prometheus.Gauge {
	return promauto.With(m.Registry).NewGauge(prometheus.GaugeOpts{
		Name: "antidote_listener_connections", Help: "Apps' open connections to the listener.",
	})
}

// Observed is the counts of observe mode.
type Observed struct{ attempts, actions, spared *prometheus.CounterVec }

// Observed adds the counts of observe mode. Call it once.
func (m *Metrics) Observed() Observed {
	auto := promauto.With(m.Registry)
	return Observed{
		attempts: auto.NewCounterVec(prometheus.CounterOpts{
			Name: "antidote_observed_attempts_total", Help: "Deliveries that went by in observe mode, by how they ended.",
		}, []string{"queue", "outcome"}),
		actions: auto.NewCounterVec(prometheus.CounterOpts{
			Name: "antidote_observed_actions_total", Help: "What antidote would have done, were it not only observing.",
		}, []string{"queue", "action"}),
		spared: auto.NewCounterVec(prometheus.CounterOpts{
			Name: "antidote_observed_attempts_spared_total", Help: "Attempts that would not have been charged, or not been final, by why.",
		}, []string{"queue", "reason"}),
	}
}

// Attempts returns a queue's counts of outcomes, which start at zero.
func (o Observed) Attempts(queue string) map[policy.Outcome]prometheus.Counter {
	return series(o.attempts.WithLabelValues, queueLabel(queue), policy.Success, policy.Failure, policy.Poison, policy.Loss)
}

// Actions returns a queue's counts of the given actions, which start at zero.
func (o Observed) Actions(queue string, actions ...string) map[string]prometheus.Counter {
	return series(o.actions.WithLabelValues, queueLabel(queue), actions...)
}

// Spared returns a queue's counts of attempts that would have been spared, which start at zero.
func (o Observed) Spared(queue string) SparedCounts { return sparedCounts(o.spared, queueLabel(queue)) }
