package daemon

import (
	"cmp"

	"github.com/sluice-gateway/sluice/internal/config"
)

// Reload reads the settings again and puts them in force, or else changes nothing.
// It logs the result. The warnings name what it could not apply.
func (g *Gateway) Reload() (warnings []string, err error) {
	g.changing.Lock()
	defer g.changing.Unlock()
	if g.staying.Err() != nil {
		return nil, errLeaving
	}
	cfg, warnings, err := g.source.Load()
	if err = cmp.Or(err, cfg.RequireSource()); err == nil {
		g.fit(&cfg)
		warnings = append(warnings, cfg.KeepFixed(g.settings())...)
		err = g.app.Reconfigure(cfg)
	}
	g.warn(warnings)
	if g.metrics.Reloaded(err == nil); err != nil {
		g.log.Error("reload failed, and the settings stay as they were", "error", err.Error())
		return warnings, err
	}
	g.cfg.Store(&cfg)
	g.style.set(cfg.Log)
	g.log.Info("reloaded", "upstreams", len(cfg.Upstreams))
	return warnings, nil
}

// settings returns those in force.
func (g *Gateway) settings() config.Config { return *g.cfg.Load() }

func (g *Gateway) fit(cfg *config.Config) {
	if g.opts.Fit != nil {
		g.opts.Fit(cfg, g.log)
	}
}

func (g *Gateway) warn(warnings []string) {
	for _, warning := range warnings {
		g.log.Warn(warning)
	}
}
