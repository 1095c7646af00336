// Package pool runs actions on a bounded number of executors. It refuses new
// work that it could not start soon, and always finishes work it has admitted.
//
// An action may need more than an executor, such as a slot at one of several
// servers. It claims that at the moment it is started, so it gets whichever is
// free by then, and no executor ever waits for one.
//
// The idea of a pool that refuses at the door comes from autoretrieve.
package pool

import (
	"cmp"
	"sync"
	"time"
)

// A Kind says how an action is queued. Lower kinds go first.
type Kind int

const (
	// FollowUp continues admitted work, and is never refused.
	FollowUp Kind = iota
	// New may be refused, on arrival or after Options.Timeout.
	New
	// ReadAhead takes what the other kinds leave, and at least one turn in fifteen
	// from New work. While that is being refused, it takes up to every other.
	ReadAhead
	// Background is work that no client waits for. It is never refused, and takes
	// what all other kinds leave, or else one turn in fifty.
	Background

	kinds = 4
)

func (k Kind) String() string {
	return [kinds]string{"follow_up", "new", "read_ahead", "background"}[k]
}

// An Action is one piece of work.
type Action struct {
	Kind Kind
	// Lane names what the action waits for. Within a lane and kind, a client's
	// actions start in order, and an action that cannot claim holds up those behind
	// it. Lanes are independent, and each is admitted to at its own pace.
	Lane string
	// Client says whose New work it is. Clients take turns, and the one with the
	// most waiting is refused first.
	Client string
	// Patience is how long a queue may stand for reasons that pass by themselves,
	// such as a limit that is still climbing, before New work is refused for it.
	// It is at least 700 ms.
	Patience time.Duration
	// Share and Cost divide read-ahead: each Share gets the same total Cost.
	Share *Share
	Cost  int
	// Claim, if set, takes what the action needs to run, or reports false and
	// is tried again after an action ends or Wake is called. It runs with the
	// Pool locked, so it must not wait or call back. Run follows a true.
	Claim func() bool
	// Run does the work. It may call release to give up its executor early.
	Run func(release func())
	// Expired, if set, is called in place of Run for New work that timed out, or
	// that lost its place in a full queue to a client with less waiting.
	Expired func(*Refusal)
}

// A Share is one reader's place in the division of read-ahead. The zero value
// is ready to use, with one Pool.
type Share struct{ spent int64 }

// Options configure a Pool. The zero value is usable.
type Options struct {
	// Executors is how many actions run at once. The default is 20.
	Executors int
	// Depth is how many actions, of New work and follow-ups, may wait before New
	// work is refused. The default is 1024.
	Depth int
	// Timeout is the longest wait of New work. The default is 5 s.
	Timeout time.Duration
	// OnStart, if set, is told how long each action waited. Like Claim, it
	// runs with the Pool locked.
	OnStart func(Kind, time.Duration)
}

// A Pool is a queue of actions and the executors that run them. It is safe
// for concurrent use, and has no goroutine but those of running actions.
type Pool struct {
	opts Options

	mu      sync.Mutex
	lanes   map[string]*lane
	busy    int
	queued  [kinds]int
	arrived int64 // numbers actions, for first come, first served
	spent   int64 // the read-ahead cost that every Share has had by now
	round   int   // numbers dispatches
	alarm   *time.Timer
}

// Start returns a Pool that is ready for actions.
func Start(opts Options) *Pool {
	opts.Executors = cmp.Or(opts.Executors, 20)
	opts.Depth = cmp.Or(opts.Depth, 1024)
	opts.Timeout = cmp.Or(opts.Timeout, 5*time.Second)
	return &Pool{opts: opts, lanes: map[string]*lane{}}
}

// A Ticket stands for a submitted action.
type Ticket struct {
	action   Action
	pool     *Pool
	lane     *lane
	client   *client // of New work
	order    int64   // in its queue
	arrived  int64
	index    int // in its queue, or -1
	since    time.Time
	timeout  *time.Timer
	released bool
}

// Submit starts or queues an action. Only New work can fail, with a *Refusal.
func (p *Pool) Submit(a Action) (*Ticket, error) {
	now := time.Now()
	t := &Ticket{action: a, pool: p, since: now}

	p.mu.Lock()
	defer p.mu.Unlock()
	p.enqueue(t, now)
	p.dispatch(now)
	if t.index < 0 || a.Kind != New {
		return t, nil
	}
	if refusal := p.admit(t, now); refusal != nil {
		p.withdraw(t, now)
		return nil, refusal
	}
	t.timeout = time.AfterFunc(p.opts.Timeout, t.expire)
	return t, nil
}

// Wake tries the waiting actions again. Call it when something that they claim
// has become free other than by the end of an action.
func (p *Pool) Wake() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dispatch(time.Now())
}

// State is a Pool at one moment.
type State struct {
	Executors, Busy int
	Queued          map[Kind]int
}

// State returns how busy the Pool is.
func (p *Pool) State() State {
	p.mu.Lock()
	defer p.mu.Unlock()
	return State{Executors: p.opts.Executors, Busy: p.busy, Queued: map[Kind]int{
		FollowUp: p.queued[FollowUp], New: p.queued[New], ReadAhead: p.queued[ReadAhead], Background: p.queued[Background],
	}}
}

// Cancel drops the action if it still waits, and reports whether it did.
func (t *Ticket) Cancel() bool {
	p := t.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if t.index < 0 {
		return false
	}
	p.withdraw(t, time.Now())
	return true
}

// Promote makes the action a follow-up if it still waits.
func (t *Ticket) Promote() {
	p := t.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if t.index < 0 || t.action.Kind == FollowUp {
		return
	}
	now := time.Now()
	p.remove(t, now)
	t.action.Kind, t.since = FollowUp, now
	p.enqueue(t, now)
	p.dispatch(now)
}

func (t *Ticket) expire() {
	p := t.pool
	p.mu.Lock()
	if t.index < 0 || t.action.Kind != New {
		p.mu.Unlock()
		return
	}
	now := time.Now()
	refusal := t.lane.refuse(TimedOut, now, p.opts.Timeout)
	p.remove(t, now)
	p.mu.Unlock()
	if t.action.Expired != nil {
		t.action.Expired(refusal)
	}
}

func (t *Ticket) execute() {
	defer t.release()
	t.action.Run(t.release)
}

// release frees the executor the first time, and always looks for more work:
// an action that left its executor early may free what it claimed later.
func (t *Ticket) release() {
	p := t.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if !t.released {
		t.released = true
		p.busy--
	}
	p.dispatch(time.Now())
}
