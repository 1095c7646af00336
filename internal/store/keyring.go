package store

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	renewEvery = 15 * time.Minute // or sooner, at half of their remaining life
	renewPause = 5 * time.Second  // the least time between two attempts
	// RenewTimeout bounds one attempt to fetch credentials.
	RenewTimeout = 10 * time.Second
)

// ErrNoCredentials says that none are set up, as opposed to set up and broken.
var ErrNoCredentials = errors.New("no credentials")

// A Keyring keeps a cloud's credentials fresh. They are renewed in the background,
// so a request waits only while there are none that it could use. The clouds' own
// caches make all requests wait at each expiry, and ask a failing source for each.
type Keyring[K any] struct {
	fetch    func(context.Context) (keys K, expires time.Time, err error)
	ctx      context.Context // ends at Close
	stop     context.CancelFunc
	renewals sync.WaitGroup

	mu       sync.Mutex
	keys     K
	expires  time.Time // zero for never
	fetched  bool
	usable   bool
	err      error // of the last attempt
	due      time.Time
	renewing chan struct{} // closed when the attempt under way ends
}

// NewKeyring fetches nothing yet. Keys that do not expire have the zero time.
func NewKeyring[K any](fetch func(context.Context) (keys K, expires time.Time, err error)) *Keyring[K] {
	r := &Keyring[K]{fetch: fetch}
	r.ctx, r.stop = context.WithCancel(context.Background())
	return r
}

// Get returns keys, or the zero K where none are set up.
func (r *Keyring[K]) Get(ctx context.Context) (K, error) {
	keys, renewing, err := r.current()
	if renewing == nil {
		return keys, err
	}
	select {
	case <-renewing:
		keys, _, err = r.current()
		return keys, err
	case <-ctx.Done():
		return keys, ctx.Err()
	}
}

// current starts a renewal if one is due. If no keys are usable, it returns an
// error, and the renewal to wait for if there is one.
func (r *Keyring[K]) current() (keys K, renewing <-chan struct{}, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	if r.renewing == nil && !now.Before(r.due) && r.ctx.Err() == nil {
		r.renewing = make(chan struct{})
		r.renewals.Go(r.renew)
	}
	if r.usable && (r.expires.IsZero() || now.Before(r.expires)) {
		return r.keys, nil, nil
	}
	if r.err == nil {
		return keys, r.renewing, errors.New("the credentials have expired")
	}
	return keys, r.renewing, r.err
}

func (r *Keyring[K]) renew() {
	ctx, cancel := context.WithTimeout(r.ctx, RenewTimeout)
	defer cancel()
	keys, expires, err := r.fetch(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	wait := renewPause
	switch {
	case err == nil:
		r.keys, r.expires, r.fetched, r.usable, wait = keys, expires, true, true, renewEvery
		if !expires.IsZero() {
			wait = max(min(wait, time.Until(expires)/2), renewPause)
		}
	case r.fetched: // they serve until they expire
	case errors.Is(err, ErrNoCredentials):
		r.usable, wait = true, time.Minute
	default:
		r.usable = false
	}
	r.err, r.due = err, time.Now().Add(wait)
	close(r.renewing)
	r.renewing = nil
}

// Close ends the renewals.
func (r *Keyring[K]) Close() {
	r.mu.Lock()
	r.stop()
	r.mu.Unlock()
	r.renewals.Wait()
}
