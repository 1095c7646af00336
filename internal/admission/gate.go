package admission

import (
	"maps"
	"slices"
	"time"

	"github.com/sluice-gateway/sluice/internal/dag"
)

const (
	// Responses that find no room are an overload if they are more than a few, and
	// go on being asked for. A page asks for all its images at once.
	fewMisfits = 3
	burstTime  = 400 * time.Millisecond
	// A limit needs so many round trips to follow demand, and to climb from a cold start.
	tripsToAdapt, tripsToStart = 2, 8
	// calmTime in which all find room ends an overload.
	calmTime = 3 * time.Second

	maxStreaks = 1024
	// sizeMemory is how many responses tell what the next is likely to bring.
	sizeMemory = 32
)

// burst returns how long responses may find no room for reasons that pass.
func (l Load) burst() time.Duration {
	if l.Starting {
		return max(burstTime, tripsToStart*l.Latency)
	}
	return max(burstTime, tripsToAdapt*l.Latency)
}

// A streak is a run of responses that found no room. One that does find room ends
// it, unless it has become an overload, in which refusals are what makes the room.
type streak struct {
	misfits     int
	standing    bool
	first, last time.Time // when the last of the first few was asked for, and the latest
}

func (s streak) over(now time.Time) bool { return now.Sub(s.last) > calmTime }

func (s streak) overload(now time.Time) bool { return s.standing && !s.over(now) }

// with returns the streak after one more misfit. It stands once it has outlasted a burst.
func (s streak) with(asked time.Time, burst time.Duration) streak {
	if s.over(asked) {
		s = streak{}
	}
	if s.misfits++; asked.After(s.last) {
		s.last = asked
	}
	if s.misfits <= fewMisfits {
		s.first = s.last
	}
	s.standing = s.standing || s.last.Sub(s.first) > burst
	return s
}

// A Gate tells a burst from an overload, and admits accordingly. The zero value
// is ready to use.
//
// Each client is judged by itself, and those that are not overloading are then
// judged together. So one client's flood does not make an overload of another's burst.
type Gate struct {
	clients map[sender]streak
	rest    [classes]streak
	swept   time.Time

	sizes    [sizeMemory]dag.Work
	seen     int
	usual    dag.Work // their median
	expected []guess
}

type sender struct {
	client string
	class  class
}

// A guess stands for a request that was let in before its size was known.
type guess struct {
	Response
	until time.Time
}

func (g *Gate) overloaded(r Response, now time.Time) bool {
	c := classOf(r.Work)
	return g.clients[sender{r.Client, c}].overload(now) || g.rest[c].overload(now)
}

// Admit decides on a response that was asked for at the given time. It returns 0,
// or how long its rivals need to make room for it.
func (g *Gate) Admit(r Response, asked time.Time, load Load, now time.Time) (retryAfter time.Duration) {
	from := sender{r.Client, classOf(r.Work)}
	sharing, divisor := crowd(r, load.Rivals)
	most := room(r.Work, float64(load.Begun)/divisor, load.Latency)
	if g.overloaded(r, now) {
		most *= overloadFactor
	}
	if sharing <= most {
		g.fit(from, now)
		return 0
	}
	if g.misfit(from, asked, load.burst()); !g.overloaded(r, now) {
		most = burstFactor * room(r.Work, float64(load.All)/divisor, load.Latency)
	}
	return load.timeFor(r.Work * dag.Work((sharing-most)*divisor))
}

func (g *Gate) fit(from sender, now time.Time) {
	if g.clients[from].overload(now) {
		return
	}
	if delete(g.clients, from); !g.rest[from.class].overload(now) {
		g.rest[from.class] = streak{}
	}
}

func (g *Gate) misfit(from sender, asked time.Time, burst time.Duration) {
	if g.clients == nil {
		g.clients = map[sender]streak{}
	}
	if asked.Sub(g.swept) > calmTime {
		g.swept = asked
		maps.DeleteFunc(g.clients, func(_ sender, s streak) bool { return s.over(asked) })
	}
	own, known := g.clients[from]
	if own = own.with(asked, burst); known || len(g.clients) < maxStreaks {
		g.clients[from] = own
	}
	if !own.overload(asked) {
		g.rest[from.class] = g.rest[from.class].with(asked, burst)
	}
}

// Saw notes the work that a request turned out to bring after its first block.
func (g *Gate) Saw(work dag.Work) {
	g.sizes[g.seen%sizeMemory] = work
	g.seen++
	sorted := g.sizes
	known := sorted[:min(g.seen, sizeMemory)]
	slices.Sort(known)
	g.usual = known[(len(known)-1)/2]
}

// Guess decides on a request whose size is still unknown, as Admit does. To learn
// that costs a block, and a flood of small files would spend most of the capacity
// on it. So in an overload a request is taken to bring what most have lately. If it
// brings no more than is granted, it needs no second decision.
func (g *Gate) Guess(client string, load func() Load, now time.Time) (granted dag.Work, retryAfter time.Duration) {
	r := Response{client, g.usual}
	if r.Work == 0 || !g.overloaded(r, now) {
		return 0, 0
	}
	l := load()
	g.expected = slices.DeleteFunc(g.expected, func(e guess) bool { return !now.Before(e.until) })
	for _, e := range g.expected {
		l.Rivals = append(l.Rivals, e.Response)
	}
	if retryAfter = g.Admit(r, now, l, now); retryAfter > 0 {
		return 0, retryAfter
	}
	g.expected = append(g.expected, guess{r, now.Add(l.Latency)})
	return r.Work, 0
}
