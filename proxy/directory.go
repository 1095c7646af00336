package proxy

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"html"
	"html/template"
	"net/http"
	"net/url"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/sluice-gateway/sluice/internal/dag"
)

const indexName = "index.html"

func (x *exchange) serveDirectory(dir *dag.Target) error {
	if a := x.address; !a.slash { // or relative links would lead astray
		return x.redirect(http.StatusMovedPermanently, x.withQuery(a.urlPath(a.rest()+"/")))
	}
	if served, err := x.serveIndex(dir); served {
		return err
	}
	return x.serveListing(dir)
}

// serveIndex serves a directory's index.html, and reports whether it has one.
func (x *exchange) serveIndex(dir *dag.Target) (bool, error) {
	sel := x.expectFile(dag.Selection{Path: []string{indexName}, Scope: dag.ScopeBlock})
	index, err := x.reader.ResolveBelow(x.r.Context(), dir, sel)
	switch {
	case errors.Is(err, dag.ErrNoLink), err == nil && index.Node.Kind != dag.File:
		return false, nil
	case err != nil:
		return true, err
	case index.Node.Flaw() != nil:
		return true, index.Node.Flaw()
	}
	rep := x.fileRepresentation(index, indexName)
	rep.etag, rep.roots = `"`+dir.CID.String()+`"`, dir.Roots
	return true, x.serveFile(index, rep)
}

// A listing is the top of a directory's page.
type listing struct {
	Path, CID string
	Crumbs    template.HTML
	Parent    template.HTML
}

// serveListing lists a directory from its links alone, as its blocks arrive.
func (x *exchange) serveListing(dir *dag.Target) error {
	x.label = "listing"
	a := x.address
	base := html.EscapeString(a.urlPath(a.rest()))
	top := listing{Path: a.rootPath() + a.rest(), CID: dir.CID.String(), Crumbs: a.crumbs()}
	if len(a.segments) > 0 {
		top.Parent = template.HTML(`<a href="` + base + `..">..</a>`)
	}
	rep := pageRepresentation("DirIndex", dir)

	return x.stream(rep, func(w *bufio.Writer) error {
		if err := pages.ExecuteTemplate(w, "listing", top); err != nil {
			return err
		}
		var count int64
		for v, err := range x.reader.Walk(x.r.Context(), dir, dag.Plan{Scope: dag.ScopeEntity, UnixFS: true}) {
			if err != nil {
				return err
			}
			for entry := range v.Node.Entries() {
				count++
				if err := a.writeRow(w, base, entry); err != nil {
					return err
				}
			}
		}
		return pages.ExecuteTemplate(w, "listing end", humanize.Comma(count))
	})
}

// writeRow writes one entry by hand, since a template takes ten times as long.
func (a address) writeRow(w *bufio.Writer, base string, entry dag.Link) error {
	id, escaped := entry.CID.String(), url.PathEscape(entry.Name)
	// The conformance suite asks for the name to be escaped twice here.
	link := `href="/ipfs/` + id + `?filename=` + url.QueryEscape(escaped) + `"`
	if a.gateway != "" {
		link = strings.Replace(link, `"`, `"//`+a.gateway, 1)
	} else if a.isolated() { // a DNSLink site has no /ipfs of its own
		link = `href="https://cid.ipfs.tech/#` + id + `" target="_blank" rel="noreferrer noopener"`
	}
	short := id
	if len(id) > 16 {
		short = id[:8] + "…" + id[len(id)-6:]
	}
	_, err := fmt.Fprintf(w, `<tr><td><a href="%s%s">%s</a><td><a class="ipfs-hash" translate="no" %s>%s</a><td>%s`+"\n",
		base, html.EscapeString(escaped), html.EscapeString(strings.ToValidUTF8(entry.Name, "\uFFFD")),
		link, short, humanize.IBytes(uint64(entry.Size)))
	return err
}

// crumbs returns the content path with a link on each of its parts.
func (a address) crumbs() template.HTML {
	page := "/" + a.namespace
	for i, name := range append([]string{a.root}, a.segments...) {
		href := escapePath(a.rootPath() + a.below(i))
		if a.gateway != "" {
			href = "//" + a.gateway + href
		} else if a.isolated() {
			href = "//" + a.host + escapePath(cmp.Or(a.below(i), "/"))
		}
		page += `/<a href="` + html.EscapeString(href) + `">` + html.EscapeString(name) + `</a>`
	}
	return template.HTML(page)
}
