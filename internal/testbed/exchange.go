package testbed

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ipfs/go-cid"
)

const (
	rawType    = "application/vnd.ipld.raw"
	carType    = "application/vnd.ipld.car"
	recordType = "application/vnd.ipfs.ipns-record"
)

// A Request is what the option Fault decides on.
type Request struct {
	CID  cid.Cid // the first in the path
	CAR  bool
	N    int // 1 for the origin's first request, and so on
	HTTP *http.Request
}

// An exchange is one request to an Origin, and its answer.
type exchange struct {
	Request
	origin  *Origin
	options *OriginOptions
	w       http.ResponseWriter
	fault   Fault
	leave   func() // stops counting as open
}

func (o *Origin) serve(w http.ResponseWriter, r *http.Request) {
	x := &exchange{origin: o, options: o.options.Load(), w: w}
	x.Request = Request{HTTP: r, N: int(o.serial.Add(1)), CAR: asksFor(r, "car", carType)}
	if !o.admit(x.Request, x.options.MaxOpen) {
		x.status(http.StatusTooManyRequests)
		return
	}
	x.leave = sync.OnceFunc(func() { o.count(func(s *Stats) { s.Open-- }) })
	defer x.leave()

	path := strings.FieldsFunc(r.URL.Path, func(c rune) bool { return c == '/' })
	switch {
	case r.Method != http.MethodGet && (r.Method != http.MethodHead || x.options.NoHEAD):
		x.status(http.StatusMethodNotAllowed)
	case len(path) >= 2 && path[0] == "ipfs":
		x.serveContent(path[1], path[2:])
	case len(path) == 2 && path[0] == "ipns" && asksFor(r, "ipns-record", recordType):
		x.serveRecord(path[1])
	default:
		x.status(http.StatusNotFound)
	}
}

func asksFor(r *http.Request, format, mediaType string) bool {
	if strings.Contains(r.URL.RawQuery, "format=") {
		return strings.Contains(r.URL.RawQuery, "format="+format)
	}
	return strings.HasPrefix(r.Header.Get("Accept"), mediaType)
}

func (x *exchange) status(code int) { http.Error(x.w, http.StatusText(code), code) }

func (x *exchange) serveRecord(name string) {
	x.work()
	record, ok := x.options.Records[name]
	if !ok {
		x.status(cmp.Or(x.options.MissStatus, http.StatusNotFound))
		return
	}
	x.w.Header().Set("Content-Type", recordType)
	x.write(record)
}

func (x *exchange) serveContent(root string, path []string) {
	var err error
	if x.CID, err = cid.Decode(root); err != nil || !x.CAR && len(path) > 0 {
		x.status(http.StatusBadRequest)
		return
	}
	if x.options.Fault != nil {
		x.fault = x.options.Fault(x.Request)
	}
	switch {
	case x.failOutright():
	case x.CAR && x.options.CAR:
		x.serveCAR(path)
	case !x.options.NoRaw && asksFor(x.HTTP, "raw", rawType):
		x.serveRaw()
	default:
		x.status(http.StatusNotAcceptable)
	}
}

func (x *exchange) serveRaw() {
	data, ok := x.find()
	if !ok {
		return
	}
	x.w.Header().Set("Content-Type", rawType)
	if x.fault != Gzip && x.fault != Endless {
		x.w.Header().Set("Content-Length", strconv.Itoa(len(x.spoil(data))))
	}
	if x.HTTP.Method == http.MethodHead {
		return
	}
	if x.fault == None {
		x.leave()
	}
	x.send(nil, []section{{x.CID, data}})
}

// serveCAR ends cleanly at a missing block below the root, as Kubo does.
func (x *exchange) serveCAR(path []string) {
	wanted, err := x.selection(path)
	if err != nil {
		x.status(http.StatusBadRequest)
		return
	}
	if _, ok := x.find(); !ok {
		return
	}
	found, err := wanted.collect(x.block)
	if errors.Is(err, errNoSuchName) {
		x.status(http.StatusNotFound)
		return
	}
	order, dups := "dfs", "n"
	if x.fault == Reorder {
		order = "unk"
		slices.Reverse(found.sections)
	}
	if wanted.dups {
		dups = "y"
	}
	x.w.Header().Set("Content-Type", carType+"; version=1; order="+order+"; dups="+dups)
	if x.HTTP.Method != http.MethodHead {
		x.send(carHeader(found.target), found.sections)
	}
}

func (x *exchange) selection(path []string) (selection, error) {
	query := x.HTTP.URL.Query()
	s := everything(x.CID)
	s.path = path
	s.scope = cmp.Or(query.Get("dag-scope"), s.scope)
	s.dups = query.Get("car-dups") == "y" || strings.Contains(x.HTTP.Header.Get("Accept"), "dups=y")
	if !slices.Contains([]string{"block", "entity", "all"}, s.scope) {
		return s, errors.New("unknown dag-scope")
	}
	err := s.setBytes(cmp.Or(query.Get("entity-bytes"), "0:*"))
	return s, err
}

// find spends the time that the first block takes, and answers if it is missing.
func (x *exchange) find() ([]byte, bool) {
	_, held := x.origin.content.Block(x.CID)
	data, ok := x.block(x.CID)
	switch {
	case held:
		x.work()
	case ok:
		x.sleep(x.options.FindAfter)
		x.work()
	case x.onlyIfCached() && (x.options.Search > 0 || x.options.Findable != nil):
		x.status(http.StatusPreconditionFailed)
	case x.options.Search > 0:
		x.sleep(x.options.Search)
		x.status(cmp.Or(x.options.MissStatus, http.StatusGatewayTimeout))
	default:
		x.work()
		x.status(cmp.Or(x.options.MissStatus, http.StatusNotFound))
	}
	return data, ok
}

func (x *exchange) block(c cid.Cid) ([]byte, bool) {
	data, ok := x.origin.content.Block(c)
	if !ok && x.options.Findable != nil && !x.onlyIfCached() {
		return x.options.Findable.Block(c)
	}
	return data, ok
}

func (x *exchange) onlyIfCached() bool {
	return !x.options.IgnoreOnlyIfCached && strings.Contains(x.HTTP.Header.Get("Cache-Control"), "only-if-cached")
}

// work, sleep and write end the handler when its client has left.

func (x *exchange) work() {
	if x.options.Delay == 0 {
		return
	}
	select {
	case <-x.origin.workers.submit():
	case <-x.HTTP.Context().Done():
		panic(http.ErrAbortHandler)
	}
}

func (x *exchange) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-x.HTTP.Context().Done():
		panic(http.ErrAbortHandler)
	}
}

func (x *exchange) write(p []byte) {
	if _, err := x.w.Write(p); err != nil {
		panic(http.ErrAbortHandler)
	}
}
