package testbed

import (
	"bytes"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/ipfs/go-cid"
)

func TestLinkIsNeverQuickerThanItsShape(t *testing.T) {
	content, data := NewContent(), Random(1, 500_000)
	path := "/ipfs/" + content.Put(cid.Raw, data).String() + "?format=raw"
	origin := StartOrigin(content, OriginOptions{})
	defer origin.Close()
	link := StartLink(origin.URL, LinkOptions{RTT: 50 * time.Millisecond, BitsPerSecond: 80e6})
	defer link.Close()

	start := time.Now()
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() {
			if got := fetch(t, http.MethodGet, link.URL+path); !bytes.Equal(got.body, data) {
				t.Errorf("got %d bytes, %v", len(got.body), got.err)
			}
		})
	}
	clients.Wait()
	if took := time.Since(start); took < 300*time.Millisecond {
		t.Errorf("two round trips and 200 ms of bytes took %s", took)
	}
}

func TestLinkPassesOnABrokenConnection(t *testing.T) {
	content := NewContent()
	path := "/ipfs/" + content.Put(cid.Raw, Random(1, 1000)).String() + "?format=raw"
	origin := StartOrigin(content, OriginOptions{Fault: func(Request) Fault { return Reset }})
	link := StartLink(origin.URL, LinkOptions{RTT: time.Millisecond})
	defer link.Close()
	if got := fetch(t, http.MethodGet, link.URL+path); got.err == nil {
		t.Error("a reset arrived as a clean end")
	}
	origin.Close()
	if got := fetch(t, http.MethodGet, link.URL+path); got.status != 0 {
		t.Errorf("a closed origin answered %d", got.status)
	}
}
