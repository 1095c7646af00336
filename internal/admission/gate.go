package admission

import (
	"maps"
	"slices"
	"time"

	"github.com/sluice-gateway/sluice/internal/dag"
)

const (
	// Responses that find no room are an overload once there have been so many,
	// asked for over so long a time. A page asks for all its images at once.
	minMisfits = 5
	burstTime  = 400 * time.Millisecond
	// calmTime in which all find room ends an overload.
	calmTime = 2 * time.Second

	maxStreaks = 1024
	// sizeMemory is how many responses tell what the next is likely to bring.
	sizeMemory = 32
)

// A streak is a run of responses that found no room.
type streak struct {
	misfits     int
	first, last time.Time // when they were asked for
}

func (s streak) over(now time.Time) bool { return now.Sub(s.last) > calmTime }

func (s streak) overload(now time.Time) bool {
	return !s.over(now) && s.misfits >= minMisfits && s.last.Sub(s.first) > burstTime
}

func (s streak) with(asked time.Time) streak {
	if s.over(asked) {
		return streak{1, asked, asked}
	}
	if s.misfits++; asked.After(s.last) {
		s.last = asked
	}
	return s
}

// A Gate tells a burst from an overload, and admits accordingly. The zero value
// is ready to use.
//
// Each client is judged by itself, and those that are not overloading are then
// judged together. So one client's flood does not make an overload of another's burst.
type Gate struct {
	clients map[string]streak
	rest    streak
	swept   time.Time

	sizes    [sizeMemory]dag.Work
	seen     int
	expected []guess
}

// A guess stands for a request that was let in before its size was known.
type guess struct {
	Response
	until time.Time
}

func (g *Gate) overloaded(client string, now time.Time) bool {
	return g.clients[client].overload(now) || g.rest.overload(now)
}

// Admit decides on a response that was asked for at the given time. It returns 0,
// or how long its rivals need to make room for it.
func (g *Gate) Admit(r Response, asked time.Time, load Load, now time.Time) (retryAfter time.Duration) {
	tight := excess(r, load.Rivals, allowed(r.Work, load.Begun))
	if tight <= 0 || load.Starting {
		return 0
	}
	if g.misfit(r.Client, asked); g.overloaded(r.Client, now) {
		return load.timeFor(tight)
	}
	return load.timeFor(excess(r, load.Rivals, burstFactor*allowed(r.Work, load.All)))
}

func (g *Gate) misfit(client string, asked time.Time) {
	if g.clients == nil {
		g.clients = map[string]streak{}
	}
	if asked.Sub(g.swept) > calmTime {
		g.swept = asked
		maps.DeleteFunc(g.clients, func(_ string, s streak) bool { return s.over(asked) })
	}
	own, known := g.clients[client]
	if own = own.with(asked); known || len(g.clients) < maxStreaks {
		g.clients[client] = own
	}
	if !own.overload(asked) {
		g.rest = g.rest.with(asked)
	}
}

// Saw notes the work that a request turned out to bring after its first block.
func (g *Gate) Saw(work dag.Work) {
	g.sizes[g.seen%sizeMemory] = work
	g.seen++
}

// Guess decides on a request whose size is still unknown, as Admit does. To learn
// that costs a block, and a flood of small files would spend most of the capacity
// on it. So in an overload a request is taken to bring what most have lately.
func (g *Gate) Guess(client string, load func() Load, now time.Time) (retryAfter time.Duration) {
	if !g.overloaded(client, now) || g.seen == 0 {
		return 0
	}
	sizes := slices.Sorted(slices.Values(g.sizes[:min(g.seen, sizeMemory)]))
	r := Response{client, sizes[(len(sizes)-1)/2]}
	if r.Work == 0 {
		return 0
	}
	l := load()
	g.expected = slices.DeleteFunc(g.expected, func(e guess) bool { return !now.Before(e.until) })
	for _, e := range g.expected {
		l.Rivals = append(l.Rivals, e.Response)
	}
	if retryAfter = g.Admit(r, now, l, now); retryAfter == 0 {
		g.expected = append(g.expected, guess{r, now.Add(l.Latency)})
	}
	return retryAfter
}
