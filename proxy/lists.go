package proxy

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/dag"
	"github.com/sluice-gateway/sluice/internal/denylist"
	"github.com/sluice-gateway/sluice/internal/names"
)

// denials holds the error for each denial, which is nil for none.
var denials = [...]error{
	denylist.Denied:      dag.ErrDenied,
	denylist.DeniedByLaw: fmt.Errorf("%w %w", dag.ErrDenied, statusErrorf(http.StatusUnavailableForLegalReasons, "for legal reasons")),
}

func (x *exchange) checkAllowlist() error {
	a, allowed := x.address, false
	if a.name != "" {
		x.listed, allowed = denylist.Entry{Name: string(a.name)}, x.rules.AllowsName(string(a.name))
	} else {
		x.listed, allowed = x.opts.Lists.Allows(a.cid)
	}
	if b, inline := block.Inline(a.cid); allowed || inline && len(b.Data()) == 0 { // by which clients test a gateway
		return nil
	}
	return fmt.Errorf("%w: %s is not on this gateway's allowlist", dag.ErrDenied, a.rootPath())
}

// allowLinks lets a client that has a block ask for its links next, although
// they are not on the allowlist themselves.
func (x *exchange) allowLinks(v *dag.Visit) {
	if x.learnsFrom(v) {
		x.opts.Lists.Link(x.listed, v.CID, x.reader.Links(v.CID, v.Block))
	}
}

func (x *exchange) learnsFrom(v *dag.Visit) bool { return x.rules.HasAllowlist() && v.Node.MayLink() }

// allowRoot is allowLinks for a name. One that points into a folder allows no
// more than that part of it.
func (x *exchange) allowRoot(to names.Resolution) {
	if x.rules.HasAllowlist() && len(to.Path) == 0 {
		x.opts.Lists.Link(x.listed, cid.Undef, slices.Values([]cid.Cid{to.Root}))
	}
}

// applyDenylists has the reader refuse what the lists deny. It goes by the lists
// of the moment, so that a new entry ends a long download too.
func (x *exchange) applyDenylists(site dag.Selection) {
	x.reader.CheckBlock = func(c cid.Cid) error { return denials[x.opts.Lists.Current().OfBlock(c)] }
	if x.rules.HasPathRules() || x.rules != nil && x.address.name != "" {
		x.reader.CheckPath = x.pathRules(site)
	}
	name, segments := x.address.name, x.address.segments
	x.reader.Recheck = func() (bool, error) {
		rules := x.opts.Lists.Current()
		if rules == x.rules {
			return false, nil
		}
		denial := rules.OfPath(site.Root, strings.Join(slices.Concat(site.Path, segments), "/"))
		if name != "" {
			denial = max(denial, rules.OfName(string(name), strings.Join(segments, "/")))
		}
		return true, denials[denial]
	}
}

func (x *exchange) checkName(name names.Name, path []string) error {
	if err := denials[x.rules.OfName(string(name), strings.Join(slices.Concat(path, x.address.segments), "/"))]; err != nil {
		return fmt.Errorf("%w: /ipns/%s", err, name)
	}
	return nil
}

// pathRules returns the check for a path below a block. Below the site's root,
// the rules for its name apply as well.
func (x *exchange) pathRules(site dag.Selection) func(cid.Cid, string) error {
	name, prefix := string(x.address.name), strings.Join(append(slices.Clone(site.Path), ""), "/")
	return func(root cid.Cid, path string) error {
		denial := x.rules.OfPath(root, path)
		if below, ok := strings.CutPrefix(path, prefix); ok && name != "" && root == site.Root {
			denial = max(denial, x.rules.OfName(name, below))
		}
		return denials[denial]
	}
}
