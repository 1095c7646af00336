package proxy

import (
	"bytes"
	"embed"
	"html/template"
	"net/http"

	"github.com/sluice-gateway/sluice/internal/dag"
)

const htmlType = "text/html; charset=utf-8"

// Styles and scripts are templates too, so that each page is one response and
// takes no path from a site.
//
//go:embed pages.html pages.css listing.css listing.js
var pageFiles embed.FS

var (
	pages       = template.Must(template.ParseFS(pageFiles, "*"))
	pageVersion = fingerprintFiles(pageFiles)
)

func fingerprintFiles(files embed.FS) string {
	var all []byte
	entries, _ := files.ReadDir(".") // what is embedded can be read
	for _, entry := range entries {
		data, _ := files.ReadFile(entry.Name())
		all = append(all, data...)
	}
	return fingerprint(all)
}

// pageRepresentation describes a page about t. Its ETag changes with its look.
func pageRepresentation(kind string, t *dag.Target) representation {
	return representation{
		etag:        `"` + kind + "-" + pageVersion + "_CID-" + t.CID.String() + `"`,
		contentType: htmlType,
		roots:       t.Roots,
		generated:   true,
	}
}

func (x *exchange) serveFrontPage() error {
	if !x.acceptsHTML() {
		x.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		x.w.Header()["Vary"] = varyAccept
		return x.send(http.StatusOK, []byte("This is Sluice, an IPFS gateway. Ask for /ipfs/<cid> or /ipns/<name>.\n"))
	}
	var page bytes.Buffer
	if err := pages.ExecuteTemplate(&page, "front", nil); err != nil {
		return err
	}
	x.w.Header().Set("Content-Type", htmlType)
	x.w.Header()["Vary"] = varyAccept
	return x.send(http.StatusOK, page.Bytes())
}
