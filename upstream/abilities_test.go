package upstream

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/testbed"
)

type counting struct {
	Store
	gets int
}

func (c *counting) Unwrap() Store { return c.Store }

func (c *counting) Get(ctx context.Context, id cid.Cid) (block.Block, error) {
	c.gets++
	return c.Store.Get(ctx, id)
}

func TestAWrapperKeepsCARsSearchesAndRecords(t *testing.T) {
	content := testbed.NewContent()
	content.Put(cid.Raw, hello)
	origin := testbed.StartOrigin(content, testbed.OriginOptions{CAR: true, Search: time.Minute, Records: map[string][]byte{"k": hello}})
	defer origin.Close()
	wrapper := &counting{Store: storeAt(t, origin.URL)}
	store := NewLimited(&counting{Store: wrapper}, LimitedOptions{})

	absent := testbed.NewContent().Put(cid.Raw, nil)
	if _, err := store.TryAcquire(Purpose{HeldOnly: true}).Get(t.Context(), absent); !errors.Is(err, ErrNotHeld) || wrapper.gets != 1 {
		t.Errorf("got %v, after %d calls of the wrapper", err, wrapper.gets)
	}
	slot, blocks := store.TryAcquire(Purpose{}), 0
	span := slot.Span()
	err := slot.Stream(t.Context(), CAR{Root: helloCID, Scope: "all", Limit: span}, func(block.Block) bool { blocks++; return true })
	if err != nil || blocks != 1 {
		t.Errorf("a span of %d bytes brought %d blocks and %v", span, blocks, err)
	}
	if record, err := store.TryAcquire(Purpose{}).Record(t.Context(), "k"); string(record) != "hello" {
		t.Errorf("got %q, %v", record, err)
	}
}

func TestARequestThatAStoreCannotMakeIsNoTrial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := NewLimited(&fake{err: errors.New("unreachable")}, LimitedOptions{})
		getMany(store, failuresInARow)
		time.Sleep(store.State().Wait)
		_, recordErr := store.TryAcquire(Purpose{}).Record(t.Context(), "k")
		streamErr := store.TryAcquire(Purpose{}).Stream(t.Context(), CAR{}, nil)
		if s := store.State(); s.Health != Down || !errors.Is(recordErr, block.ErrNotFound) || !errors.Is(streamErr, ErrUnsupported) {
			t.Errorf("%s after %v and %v", s.Health, recordErr, streamErr)
		}
	})
}

// offering is a fake that offers CARs.
type offering struct{ fake }

func (*offering) Abilities() Abilities { return Abilities{OffersCARs: func() bool { return true }} }

func TestAPauseRationsRequestsOnlyForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &offering{fake{err: &block.BusyError{RetryAfter: time.Second}}}
		store := NewLimited(f, LimitedOptions{})
		getMany(store, 1)
		f.err = nil
		getMany(store, 1)
		soon := store.TryAcquire(Purpose{}).Span()
		time.Sleep(rationedFor)
		if later := store.TryAcquire(Purpose{}).Span(); soon != scarceSpan || later != firstSpan {
			t.Errorf("spans of %d bytes after a pause, and %d much later", soon, later)
		}
	})
}

func TestABodyThatNeverComesGivesUpItsSlot(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", "5")
		if _ = http.NewResponseController(w).Flush(); r.Method == http.MethodGet {
			<-r.Context().Done()
		}
	})
	store := NewLimited(storeAt(t, server.URL), LimitedOptions{Fixed: 1, Timeout: 50 * time.Millisecond})
	_, err := store.Get(t.Context(), helloCID)
	if s := store.State(); !errors.Is(err, ErrUnanswered) && !errors.Is(err, ErrStalled) || s.InFlight != 0 {
		t.Errorf("got %v, with %d in flight", err, s.InFlight)
	}
}
