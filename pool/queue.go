package pool

import (
	"container/heap"
	"time"
)

// A lane holds the actions that wait for the same thing.
type lane struct {
	queues  [kinds]queue
	blocked int // the dispatch in which its first action could not claim
	admission
}

// first returns the action that starts next, or nil.
func (l *lane) first() *Ticket {
	for _, q := range l.queues {
		if len(q) > 0 {
			return q[0]
		}
	}
	return nil
}

func (p *Pool) enqueue(t *Ticket, now time.Time) {
	a := &t.action
	if t.lane = p.lanes[a.Lane]; t.lane == nil {
		t.lane = &lane{}
		p.lanes[a.Lane] = t.lane
	}
	switch {
	case a.Kind != ReadAhead:
		p.arrived++
		t.order = p.arrived
	case a.Share == nil:
		t.order = p.spent
	default: // start-time fair queueing
		t.order = max(a.Share.spent, p.spent)
		a.Share.spent = t.order + int64(max(a.Cost, 1))
	}
	if a.Kind == New && len(t.lane.queues[New]) == 0 {
		t.lane.queueBegan(now)
	}
	heap.Push(&t.lane.queues[a.Kind], t)
	p.queued[a.Kind]++
}

func (p *Pool) remove(t *Ticket, now time.Time) {
	kind := t.action.Kind
	heap.Remove(&t.lane.queues[kind], t.index)
	p.queued[kind]--
	if t.timeout != nil {
		t.timeout.Stop()
	}
	if kind == New {
		t.lane.advance(now)
	}
}

// dispatch starts actions until executors or claims run out.
func (p *Pool) dispatch(now time.Time) {
	p.round++
	for p.busy < p.opts.Executors {
		t := p.next(now)
		if t == nil {
			return
		}
		if t.action.Claim != nil && !t.action.Claim() {
			t.lane.blocked = p.round
			continue
		}
		p.remove(t, now)
		switch t.action.Kind {
		case New:
			if t.timeout != nil { // it had to wait
				t.lane.drained++
			}
		case ReadAhead:
			p.spent = max(p.spent, t.order)
		case FollowUp:
		}
		if p.opts.OnStart != nil {
			p.opts.OnStart(t.action.Kind, now.Sub(t.since))
		}
		p.busy++
		go t.execute()
	}
}

// next returns the most pressing action of the lanes that are not blocked,
// and forgets the lanes that have nothing to remember.
func (p *Pool) next(now time.Time) (best *Ticket) {
	for name, l := range p.lanes {
		t := l.first()
		switch {
		case t == nil:
			if !l.shedding(now) {
				delete(p.lanes, name)
			}
		case l.blocked == p.round:
		case best == nil, t.action.Kind < best.action.Kind,
			t.action.Kind == best.action.Kind && t.order < best.order:
			best = t
		}
	}
	return best
}

// A queue is a heap of tickets, lowest order first.
type queue []*Ticket

func (q queue) Len() int           { return len(q) }
func (q queue) Less(i, j int) bool { return q[i].order < q[j].order }

func (q queue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].index, q[j].index = i, j
}

func (q *queue) Push(x any) {
	t := x.(*Ticket)
	t.index = len(*q)
	*q = append(*q, t)
}

func (q *queue) Pop() any {
	last := len(*q) - 1
	t := (*q)[last]
	(*q)[last], *q = nil, (*q)[:last]
	t.index = -1
	return t
}
