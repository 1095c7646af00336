package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type reloads struct {
	all    *tally
	failed prometheus.Gauge
}

func newReloads(registry prometheus.Registerer) reloads {
	all := newTally(prometheus.NewDesc("gateway_reloads_total", "Reloads of the settings.", []string{"outcome"}, nil), []string{"ok", "failed"})
	registry.MustRegister(all)
	return reloads{all, promauto.With(registry).NewGauge(prometheus.GaugeOpts{
		Name: "gateway_last_reload_failed",
		Help: "1 if the last reload failed, so that older settings are in force.",
	})}
}

// Reloaded counts a reload of the settings.
func (m *Metrics) Reloaded(ok bool) {
	outcome := "failed"
	if ok {
		outcome = "ok"
	}
	m.reloads.all.add(outcome)
	m.reloads.failed.Set(oneIf(!ok))
}
