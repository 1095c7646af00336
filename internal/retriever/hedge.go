package retriever

import (
	"cmp"
	"slices"
	"time"
)

const (
	// An upstream is given its usual time, but no more than slowPatience while
	// another is four times as quick.
	slowPatience = 500 * time.Millisecond
	// dripPatience is the time for a whole CAR that keeps moving, if another
	// upstream is eight times as quick.
	dripPatience = 2 * time.Second
	// hangPatience is the least time after which a request counts as hanging,
	// and the time for an upstream whose speed is unknown.
	hangPatience = time.Second
	// searchPatience is the head start of a search on the next tier.
	searchPatience = time.Second
	// cachePatience is the time for the shared cache when nobody else has a block.
	cachePatience = 2 * time.Second

	maxRepeats = 2
)

// awaits reports whether f has an attempt of the given forms that is still
// worth waiting for. Read-ahead is late only when it hangs, and holds a slot.
func (r *Retriever) awaits(f *fetch, now time.Time, forms ...form) (waits bool) {
	for _, a := range f.attempts {
		if !slices.Contains(forms, a.form) {
			continue
		}
		var due time.Time
		switch {
		case f.urgent() && (a.source != nil || a.choices[0].source.Cache):
			due = r.due(a)
		case a.source != nil:
			due = hangsAt(a)
		default:
			waits = true // a queue is no reason to add to it
			continue
		}
		if a.late = !now.Before(due); !a.late {
			f.wakeBy(due)
			waits = true
		}
	}
	return waits
}

// due returns when an attempt is late.
func (r *Retriever) due(a *attempt) time.Time {
	switch {
	case a.source == nil: // the shared cache is not worth queueing for
		return a.started.Add(slowPatience)
	case a.form == search:
		return a.progress.Add(searchPatience)
	}
	wait, rival := a.source.usualTime(), r.quickestBut(a.source, a.trail)
	if rival == 0 {
		return a.progress.Add(wait)
	}
	due := a.progress.Add(min(wait, max(slowPatience, 4*rival)))
	if whole := a.started.Add(max(dripPatience, 8*rival)); whole.Before(due) {
		return whole
	}
	return due
}

// quickestBut returns the least patience of the root's other holders, or 0.
func (r *Retriever) quickestBut(s *source, t *trail) (least time.Duration) {
	for _, other := range r.sourcesFor(t) {
		if other == s || other.rank > s.rank || t.note(other).stance == lacks {
			continue
		}
		state := other.Store.State()
		if p := patience(state); p > 0 && state.Wait == 0 && (least == 0 || p < least) {
			least = p
		}
	}
	return least
}

// hangsAt returns when an attempt is past being slow.
func hangsAt(a *attempt) time.Time {
	return a.progress.Add(max(hangPatience, 4*a.source.usualTime()))
}

// usualTime is how long s is given for an answer, even if its speed is unknown.
func (s *source) usualTime() time.Duration { return cmp.Or(patience(s.Store.State()), hangPatience) }

// watchCAR looks out for a CAR that hangs after its first block. Until a reader
// gets to its riders they set no alarm, and that reader may be waiting for the
// CAR's slot or executor.
func (r *Retriever) watchCAR(a *attempt) {
	a.hangWatch = time.AfterFunc(hangPatience, func() {
		r.mu.Lock()
		defer r.unlock()
		switch {
		case a.ended:
			return
		case time.Now().Before(hangsAt(a)):
		case len(a.riders) == 0:
			a.cancel(nil)
		default:
			r.advance(a.ridersInOrder()[0])
		}
		a.hangWatch.Reset(hangPatience)
	})
}

// isMerelySlow reports whether f has a late attempt at the given rank that does
// not hang yet. That is reason to hedge within a tier, but not to turn to the
// next one, which may be paid for, or to the routers.
func (r *Retriever) isMerelySlow(f *fetch, rank int, now time.Time) (slow bool) {
	for _, a := range f.attempts {
		if a.source == nil || a.source.rank != rank || a.source.Cache {
			continue
		}
		wait := searchPatience
		if a.form == retrieval && f.trail.note(a.source).stance == holds {
			wait = hangsAt(a).Sub(a.progress)
		}
		if end := a.progress.Add(min(wait, r.opts.Timeout/2)); now.Before(end) {
			f.wakeBy(end)
			slow = true
		}
	}
	return slow
}

// mayHedge reports whether f may be asked of another upstream now. Beside a
// retrieval that is merely slow, that takes from the allowance. Beside one
// that hangs it is a failover, which each upstream gets only once.
func (r *Retriever) mayHedge(f *fetch, now time.Time) bool {
	for _, a := range f.attempts {
		if a.form != retrieval || a.source == nil || a.source.Cache || !now.Before(hangsAt(a)) {
			continue
		}
		if !r.extra.spend(hedgeCost, now) {
			f.wakeBy(now.Add(hangPatience / 10))
			return false
		}
		r.stats.Hedges++
		break
	}
	return true
}

// repeat asks an upstream again for a block that hangs there, when there is
// nobody else to ask. One that is not known to hold the root may be searching,
// so it gets longer and is asked only once more.
func (r *Retriever) repeat(f *fetch, all prospects, now time.Time) bool {
	var latest *attempt
	for _, a := range f.attempts {
		if a.form == retrieval && a.source != nil && !a.source.Cache {
			latest = a
		}
	}
	if latest == nil {
		return false
	}
	at, most := hangsAt(latest), maxRepeats
	if f.trail.note(latest.source).stance != holds {
		at, most = at.Add(4*hangPatience), 1
	}
	switch {
	case f.repeats >= most:
		return false
	case now.Before(at):
		f.wakeBy(at)
		return false
	case !r.extra.spend(hedgeCost, now):
		f.wakeBy(now.Add(hangPatience))
		return false
	}
	f.repeats++
	f.noCAR = true
	r.stats.Hedges++
	same := all.where(func(p prospect) bool { return p.source == latest.source })
	if len(same) > 0 && same[0].state.InFlight < same[0].state.Limit {
		r.ask(f, retrieval, same...)
	} else { // all its slots may hang, so this one must make room
		latest.cancel(nil)
	}
	return true
}
