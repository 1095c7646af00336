package pool

import "time"

// Read-ahead earns a turn from so many New actions that start before it, so that
// it never starves, and from so many that are refused: a lane that refuses anyway
// does better to finish what has begun.
const (
	perStart   = 1.0 / 14
	perRefusal = 1.0 / 2
)

const (
	// backgroundAfter is how many actions may pass Background work, so that its
	// owner can tell a busy server from a dead one.
	backgroundAfter = 49
	// refillTime is how long a reader may take to queue its next action when one
	// has started. Until then, an empty queue does not mean that it has no more.
	refillTime = 5 * time.Millisecond
)

// A lane holds the actions that wait for the same thing.
type lane struct {
	queues  [kinds]queue
	blocked int // the dispatch in which its first action could not claim

	clients map[string]*client // that have New work waiting, or were singled out lately
	rest    line               // the New work of those that are not singled out
	round   int64              // in which the clients take their turns now
	refused time.Time          // when an overload last cost an action
	drain   drain

	credit   float64 // the part of a turn that read-ahead has earned
	lastKind Kind    // of New and ReadAhead, that which started last
	passed   int     // actions that have started while Background work waited

	refilled time.Time // by when read-ahead that had to wait will be back
}

// A client is one sender's New work in a lane.
type client struct {
	line
	round      int64 // in which its last action has its turn
	singledOut bool  // as overloading the lane by itself
}

// first returns the action that starts next, or nil, and the kind that it ranks as.
func (l *lane) first() (*Ticket, Kind) {
	if background := l.queues[Background]; len(background) > 0 && l.passed >= backgroundAfter {
		return background[0], FollowUp
	}
	if ahead := l.queues[ReadAhead]; len(ahead) > 0 && len(l.queues[FollowUp]) == 0 && l.credit >= 1 && l.lastKind == New {
		return ahead[0], New
	}
	for kind, q := range l.queues {
		if len(q) > 0 {
			return q[0], Kind(kind)
		}
	}
	return nil, 0
}

func (l *lane) earn(turns float64) {
	if len(l.queues[ReadAhead]) > 0 {
		l.credit = min(l.credit+turns, 1)
	}
}

// holdsBack reports whether t is Background work that would take a reader's place.
func (l *lane) holdsBack(t *Ticket, now time.Time) bool {
	return t.action.Kind == Background && l.passed < backgroundAfter && now.Before(l.refilled)
}

// started is told of each action that leaves the lane to run.
func (l *lane) started(t *Ticket, now time.Time) {
	if len(l.queues[Background]) > 0 {
		l.passed++
	}
	switch t.action.Kind {
	case Background:
		l.passed = 0
	case New:
		l.round, l.lastKind = max(l.round, t.order), New
		if l.earn(perStart); t.timeout != nil { // it had to wait
			l.drain.started++
		}
	case ReadAhead:
		if l.credit, l.lastKind = 0, ReadAhead; t.since.Before(now) {
			l.refilled = now.Add(refillTime)
		}
	case FollowUp:
	}
}

// join gives a New action the first round in which its client has no turn yet.
func (l *lane) join(t *Ticket, now time.Time) {
	c := l.clients[t.action.Client]
	if c == nil {
		c = &client{}
		l.clients[t.action.Client] = c
	}
	if c.singledOut && !c.shedding(now) {
		c.singledOut = false
		l.rest.add(c.waiting, now)
	}
	if len(l.queues[New]) == 0 {
		l.drain.measured = now
	}
	c.round = max(c.round, l.round) + 1
	t.client, t.order = c, c.round
	if c.add(1, now); !c.singledOut {
		l.rest.add(1, now)
	}
}

func (l *lane) leave(t *Ticket, now time.Time) {
	l.drain.advance(now)
	c := t.client
	if c.waiting--; !c.singledOut {
		l.rest.waiting--
	}
	l.forget(t.action.Client, c, now)
}

func (l *lane) forget(name string, c *client, now time.Time) {
	if c.waiting == 0 && !c.shedding(now) {
		delete(l.clients, name)
	}
}

func (l *lane) singleOut(c *client, now time.Time) {
	if !c.singledOut {
		l.rest.waiting -= c.waiting
	}
	c.singledOut, c.refused = true, now
}

// place returns how many New actions start up to a client's last one. Unless the
// client is itself overloaded, those who are do not count against it.
func (l *lane) place(c *client, overloaded bool, now time.Time) (n int) {
	for name, other := range l.clients {
		if l.forget(name, other, now); overloaded || !other.singledOut {
			n += min(other.waiting, c.waiting)
		}
	}
	return n
}
