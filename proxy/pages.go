package proxy

import (
	"bytes"
	_ "embed"
	"html/template"
	"net/http"

	"github.com/sluice-gateway/sluice/internal/dag"
)

const htmlType = "text/html; charset=utf-8"

//go:embed pages.html
var pageSource string

var (
	pages       = template.Must(template.New("").Parse(pageSource))
	pageVersion = fingerprint([]byte(pageSource))
)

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
