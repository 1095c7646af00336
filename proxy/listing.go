package proxy

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"html"
	"html/template"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/internal/dag"
)

// entries returns a directory's entries from its links alone, as its blocks
// arrive. With ?find, they are those whose names contain that text.
func (x *exchange) entries(dir *dag.Target) iter.Seq2[dag.Link, error] {
	find := strings.ToLower(x.query.Get("find"))
	return func(yield func(dag.Link, error) bool) {
		for v, err := range x.reader.Walk(x.r.Context(), dir, dag.Plan{Scope: dag.ScopeEntity, UnixFS: true}) {
			if err != nil {
				yield(dag.Link{}, err)
				return
			}
			for entry := range v.Node.Entries() {
				if (find == "" || strings.Contains(strings.ToLower(entry.Name), find)) && !yield(entry, nil) {
					return
				}
			}
		}
	}
}

// A listing is the top of a directory's page.
type listing struct {
	Path, CID      string
	Crumbs, Parent template.HTML
	TAR, CAR       string // values for ?filename
	Find           string
}

// A loss is the bottom of a page whose directory could not be read to its end.
type loss struct{ Count, Reason string }

func (x *exchange) serveListing(dir *dag.Target) error {
	x.label = "listing"
	a := x.address
	base, name := html.EscapeString(a.urlPath(a.rest())), a.root
	top := listing{Path: a.rootPath() + a.rest(), CID: dir.CID.String(), Crumbs: a.crumbs(), Find: x.query.Get("find")}
	if len(a.segments) > 0 {
		top.Parent, name = template.HTML(`<a href="`+base+`..">..</a>`), a.segments[len(a.segments)-1]
	}
	top.TAR, top.CAR = filenameValue(name+".tar"), filenameValue(name+".car")

	return x.stream(pageRepresentation("DirIndex", dir), func(w *bufio.Writer) error {
		if err := pages.ExecuteTemplate(w, "listing", top); err != nil {
			return err
		}
		var count int64
		for entry, err := range x.entries(dir) {
			if err != nil && x.status != 0 { // a browser shows what has come, and hides that the connection broke
				_ = pages.ExecuteTemplate(w, "listing lost", loss{humanize.Comma(count), err.Error()})
				x.flush()
			}
			if err == nil {
				err = a.writeRow(w, base, entry)
			}
			if err != nil {
				return err
			}
			count++
		}
		return pages.ExecuteTemplate(w, "listing end", humanize.Comma(count))
	})
}

// writeRow writes one entry by hand, since a template takes ten times as long.
func (a address) writeRow(w *bufio.Writer, base string, entry dag.Link) error {
	id := entry.CID.String()
	row := appendAll(w.AvailableBuffer(), `<tr><td><a href="`, base, html.EscapeString(url.PathEscape(entry.Name)), `">`,
		html.EscapeString(strings.ToValidUTF8(entry.Name, "\uFFFD")), `</a><td><a class="ipfs-hash" translate="no" href="`)
	if origin, ok := a.gatewayOrigin(); ok {
		row = appendAll(row, origin, "/ipfs/", id, "?filename=", url.QueryEscape(filenameValue(entry.Name)), `">`)
	} else {
		row = appendAll(row, "https://cid.ipfs.tech/#", id, `" target="_blank" rel="noreferrer noopener">`)
	}
	if len(id) > 16 {
		row = appendAll(row, id[:8], "…", id[len(id)-6:])
	} else {
		row = append(row, id...)
	}
	row = strconv.AppendInt(appendAll(row, "</a><td", kindClass(entry), ` title="`), entry.Size, 10)
	_, err := w.Write(appendAll(row, ` bytes">`, humanize.IBytes(uint64(entry.Size)), "\n"))
	return err
}

func appendAll(text []byte, parts ...string) []byte {
	for _, part := range parts {
		text = append(text, part...)
	}
	return text
}

// kindClass chooses a row's icon. Only dag-pb can be a directory, and there the
// name is all that there is to go by, until the page's script has asked.
func kindClass(entry dag.Link) string {
	switch dot := strings.LastIndexByte(entry.Name, '.'); {
	case entry.CID.Type() != cid.DagProtobuf:
		return ""
	case dot > 0 && strings.Trim(entry.Name[dot+1:], "0123456789") != "": // v1.2 has no extension
		return ` class="guess"`
	}
	return ` class="folder guess"`
}

// gatewayOrigin returns what goes before a link to the gateway's own routes. A
// DNSLink site has none of them.
func (a address) gatewayOrigin() (origin string, ok bool) {
	if a.gateway != "" {
		return "//" + a.gateway, true
	}
	return "", !a.isolated()
}

// crumbs returns the content path with a link on each of its parts.
func (a address) crumbs() template.HTML {
	page := "/" + a.namespace
	for i, name := range append([]string{a.root}, a.segments...) {
		href := "//" + a.host + escapePath(cmp.Or(a.below(i), "/"))
		if origin, ok := a.gatewayOrigin(); ok {
			href = origin + escapePath(a.rootPath()+a.below(i))
		}
		page += `/<a href="` + html.EscapeString(href) + `">` + html.EscapeString(name) + `</a>`
	}
	return template.HTML(page)
}

// A listedEntry is an entry of a listing in JSON.
type listedEntry struct {
	Name string `json:"name"`
	CID  string `json:"cid"`
	Size int64  `json:"size"`
	URL  string `json:"url"` // exact, even for a name that is not UTF-8
}

// wantsJSONListing reads a parameter of our own, since the specifications give
// ?format=json and Accept to the blocks of a JSON codec.
func (x *exchange) wantsJSONListing() bool { return x.query.Get("listing") == "json" }

func (x *exchange) serveJSONListing(dir *dag.Target) error {
	x.choice, x.label = choice{}, "listing"
	switch {
	case dir.Node.Flaw() != nil:
		return dir.Node.Flaw()
	case !dir.Node.IsDirectory():
		return statusErrorf(http.StatusNotAcceptable, "%s is not a directory, and has no listing", dir.CID)
	}
	base := x.address.urlPath(x.address.below(len(x.address.segments)) + "/")
	rep := pageRepresentation("DirJSON", dir)
	rep.contentType, rep.binary = mediaTypes[formatJSON], true

	return x.stream(rep, func(w *bufio.Writer) error {
		fmt.Fprintf(w, `{"cid":"%s","entries":[`, dir.CID) // w keeps an error for its next write
		separator := "\n"
		for entry, err := range x.entries(dir) {
			var line []byte
			if err == nil {
				line, err = json.Marshal(listedEntry{entry.Name, entry.CID.String(), entry.Size, base + url.PathEscape(entry.Name)})
			}
			if err == nil {
				_, err = fmt.Fprintf(w, "%s%s", separator, line)
			}
			if err != nil {
				return err
			}
			separator = ",\n"
		}
		_, err := w.WriteString("\n]}\n")
		return err
	})
}
