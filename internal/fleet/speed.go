package fleet

import (
	"time"

	"github.com/sluice-gateway/sluice/internal/plan"
)

// Sent notes that a request to u has begun. Heard must follow.
func (f *Fleet) Sent(u *Upstream, now time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	u.speed = u.speed.Sent(now)
}

// Heard notes how the wait for u's answer to a request ended.
func (f *Fleet) Heard(u *Upstream, outcome plan.Outcome, start, now time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	u.speed = u.speed.After(outcome, start, now)
}

// Probed notes that a request has been ordered only to time u.
func (f *Fleet) Probed(u *Upstream, now time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	u.speed = u.speed.Probed(now)
}
