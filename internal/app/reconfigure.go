package app

import (
	"maps"
	"slices"

	"github.com/sluice-gateway/sluice/internal/config"
	"github.com/sluice-gateway/sluice/internal/denylist"
)

// Reconfigure puts new settings in force, and reads the lists and the credentials
// again. After an error the old settings hold, all of them. Those that are read
// only at the start must be the ones that Open got.
func (a *App) Reconfigure(cfg config.Config) (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	var lists *denylist.Lists // nil if the files are the same
	if slices.Equal(cfg.Denylist, a.cfg.Denylist) && cfg.Allowlist == a.cfg.Allowlist {
		err = blameList(a.lists.Reload())
	} else {
		lists, err = openLists(cfg, a.log)
	}
	if err != nil {
		return err
	}
	if err := a.backend.upstreams.apply(cfg); err != nil {
		lists.Close()
		return err
	}

	// Nothing fails from here on.
	if lists != nil {
		a.lists.Adopt(lists)
	}
	a.backend.setLimits(cfg)
	// The resolver knows each key's latest record, so it stays if it can.
	if !maps.Equal(cfg.DNSLinkMap, a.cfg.DNSLinkMap) || !maps.Equal(cfg.DNSServers, a.cfg.DNSServers) {
		defer a.names.Close()
		a.names = a.newResolver(cfg)
	}
	a.cfg = cfg
	a.renewHandler()
	return nil
}
