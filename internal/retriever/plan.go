package retriever

import (
	"slices"
	"time"

	"github.com/sluice-gateway/sluice/upstream"
)

// advance takes the next step for f, if one is due, and fails it if there is
// none left. It is harmless to call it at any time.
func (r *Retriever) advance(f *fetch) {
	if f.done || f.backlogged {
		return
	}
	now := time.Now()
	if f.urgent() && !now.Before(f.deadline) {
		r.timeOut(f)
		return
	}
	f.wake = time.Time{}
	underWay := f.readingDisk || r.awaits(f, now, retrieval, search) || r.plan(f, now)
	if !underWay && !f.mayStillHear(now) && f.wake.IsZero() {
		r.fail(f, r.verdict(f))
	}
	if f.done {
		return
	}
	if f.urgent() {
		f.wakeBy(f.deadline)
	}
	if !f.wake.IsZero() {
		r.setAlarm(f, f.wake.Sub(now))
	}
}

// mayStillHear reports whether a late attempt stands between f and its verdict.
// The shared cache has no say in that, so it is waited for only briefly.
func (f *fetch) mayStillHear(now time.Time) bool {
	for _, a := range f.attempts {
		if !a.choices[0].source.Cache {
			return true
		}
		if end := a.started.Add(cachePatience); now.Before(end) {
			f.wakeBy(end)
			return true
		}
	}
	return false
}

func (f *fetch) wakeBy(t time.Time) {
	if f.wake.IsZero() || t.Before(f.wake) {
		f.wake = t
	}
}

func (r *Retriever) setAlarm(f *fetch, after time.Duration) {
	if f.timer != nil {
		f.timer.Reset(after)
		return
	}
	f.timer = time.AfterFunc(after, func() {
		r.mu.Lock()
		defer r.unlock()
		r.advance(f)
	})
}

func (r *Retriever) timeOut(f *fetch) {
	err := r.verdict(f)
	for _, a := range f.attempts {
		if a.form != search && a.cancel != nil && time.Since(a.progress) > r.opts.Timeout/2 {
			a.cancel(upstream.ErrUnanswered)
		}
	}
	r.fail(f, err)
}

// plan asks somebody for f's block. It reports whether it did, or has reason
// to wait for somebody who has been asked.
func (r *Retriever) plan(f *fetch, now time.Time) bool {
	all := r.prospects(f, now)
	for rank, rest := all.split(); len(rank) > 0; rank, rest = rest.split() {
		if r.planRank(f, rank, now) || r.isMerelySlow(f, rank[0].rank, now) {
			return true
		}
		if len(rank.are(saturated)) > 0 {
			return false // it is neither lacking nor down, so the next tier is not asked
		}
	}
	if lastResorts := all.are(unlikely); len(lastResorts) > 0 {
		return r.locate(f, lastResorts, now)
	}
	return r.awaits(f, now, query) || r.route(f, now) ||
		r.retry(f, all.are(faulty), now) || r.repeat(f, all, now) || f.waitFor(all.are(resting), now)
}

func (r *Retriever) planRank(f *fetch, rank prospects, now time.Time) bool {
	holders, strangers := rank.are(holder), rank.are(stranger)
	untouched := !slices.ContainsFunc(rank, func(p prospect) bool { return p.answer != nil })
	switch {
	case len(holders) > 0:
		if f.refusable { // a stranger with a free slot is better than a refusal
			holders = append(holders, strangers...)
		}
		return r.retrieve(f, holders, now)
	case len(strangers) > 0 && untouched: // the first choice usually has it
		return r.retrieve(f, strangers, now)
	case len(strangers) > 0:
		return r.locate(f, strangers, now)
	}
	return r.awaits(f, now, query) ||
		r.retry(f, rank.where(func(p prospect) bool { return p.standing == faulty && p.answer.faults < 2 }), now) ||
		r.search(f, rank.are(searcher))
}

// retrieve asks whichever of the prospects first has a free slot.
func (r *Retriever) retrieve(f *fetch, from prospects, now time.Time) bool {
	if r.mayHedge(f, now) {
		r.ask(f, retrieval, from...)
	}
	return true
}

// locate queries the prospects in parallel. One alone is simply asked.
func (r *Retriever) locate(f *fetch, among prospects, now time.Time) bool {
	if len(among) == 1 {
		return r.retrieve(f, among, now)
	}
	r.askEach(f, query, among)
	return true
}

// search has the prospects look for what they do not hold. Without room in the
// search lane a new request is refused, and other work takes an ordinary slot.
func (r *Retriever) search(f *fetch, among prospects) bool {
	if len(among) == 0 {
		return false
	}
	r.askEach(f, search, among)
	return true
}

func (r *Retriever) retry(f *fetch, among prospects, now time.Time) bool {
	due := among.where(func(p prospect) bool { return !now.Before(p.retryAt()) })
	switch {
	case len(due) == 0:
		for _, p := range among {
			f.wakeBy(p.retryAt())
		}
		return len(among) > 0
	case r.extra.spend(retryCost, now):
		r.stats.Retries++
		r.ask(f, retrieval, due...)
	case f.begun():
		f.wakeBy(now.Add(time.Second * retryCost / trickle))
	default:
		return false
	}
	return true
}

// waitFor has a response that has begun wait for an upstream to come back: to
// its deadline through a pause, and a little while through an outage.
func (f *fetch) waitFor(resting prospects, now time.Time) (waits bool) {
	if len(resting) == 0 || !f.begun() {
		return false
	}
	if f.firstFault.IsZero() {
		f.firstFault = now
	}
	for _, p := range resting {
		back := now.Add(p.state.Wait)
		if p.state.Health == upstream.Paused || back.Sub(f.firstFault) < faultPatience {
			f.wakeBy(back)
			waits = true
		}
	}
	return waits
}
