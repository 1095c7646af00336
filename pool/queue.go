package pool

import (
	"container/heap"
	"time"
)

func (p *Pool) enqueue(t *Ticket, now time.Time) {
	a := &t.action
	if t.lane = p.lanes[a.Lane]; t.lane == nil {
		t.lane = &lane{clients: map[string]*client{}}
		p.lanes[a.Lane] = t.lane
	}
	p.arrived++
	switch t.arrived = p.arrived; {
	case a.Kind == FollowUp, a.Kind == Background:
		t.order = 0
	case a.Kind == New:
		t.lane.join(t, now)
	case a.Share == nil:
		t.order = p.spent
	default: // start-time fair queueing
		t.order = max(a.Share.spent, p.spent)
		a.Share.spent = t.order + int64(max(a.Cost, 1))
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
		t.lane.leave(t, now)
	}
}

// withdraw removes an action that will not have its turn, and gives the turn back.
func (p *Pool) withdraw(t *Ticket, now time.Time) {
	if p.remove(t, now); t.action.Kind == New && t.client.round == t.order {
		t.client.round--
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
		if t.lane.holdsBack(t, now) {
			t.lane.blocked = p.round
			p.wakeAfter(t.lane.refilled.Sub(now))
			continue
		}
		if t.action.Claim != nil && !t.action.Claim() {
			t.lane.blocked = p.round
			continue
		}
		p.remove(t, now)
		if t.lane.started(t, now); t.action.Kind == ReadAhead {
			p.spent = max(p.spent, t.order)
		}
		if p.opts.OnStart != nil {
			p.opts.OnStart(t.action.Kind, now.Sub(t.since))
		}
		p.busy++
		go t.execute()
	}
}

func (p *Pool) wakeAfter(d time.Duration) {
	if p.alarm == nil {
		p.alarm = time.AfterFunc(d, p.Wake)
	} else {
		p.alarm.Reset(d)
	}
}

// next returns the most pressing action of the lanes that are not blocked,
// and forgets the lanes that have nothing to remember.
func (p *Pool) next(now time.Time) (best *Ticket) {
	var bestRank Kind
	for name, l := range p.lanes {
		t, rank := l.first()
		switch {
		case t == nil:
			if now.Sub(l.refused) >= calmTime {
				delete(p.lanes, name)
			}
		case l.blocked == p.round:
		case best == nil, rank < bestRank,
			rank == bestRank && rank == ReadAhead && t.order < best.order,
			rank == bestRank && rank != ReadAhead && t.arrived < best.arrived:
			best, bestRank = t, rank
		}
	}
	return best
}

// A queue is a heap of tickets, lowest order first.
type queue []*Ticket

func (q queue) Len() int { return len(q) }

func (q queue) Less(i, j int) bool {
	return q[i].order < q[j].order || q[i].order == q[j].order && q[i].arrived < q[j].arrived
}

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
