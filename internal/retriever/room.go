package retriever

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/admission"
	"github.com/sluice-gateway/sluice/internal/dag"
	"github.com/sluice-gateway/sluice/internal/plan"
	"github.com/sluice-gateway/sluice/pool"
)

// meterLife is how long the capacity of an upstream that is not used is remembered.
const meterLife = time.Minute

// room is what the admission of responses goes by.
type room struct {
	gate admission.Gate
	// rivals are the sessions whose read-ahead waits in the pool.
	rivals    map[*Session]admission.Response
	division  admission.Division
	contended time.Time                   // when one last came where there was none
	meters    map[string]*admission.Meter // by upstream
}

// compete notes that s's read-ahead has begun to wait, or has ceased to.
func (s *Session) compete(waits bool) {
	m := &s.r.room
	switch response, waited := m.rivals[s]; {
	case waits && !waited:
		if len(m.rivals) == 0 {
			m.contended = time.Now()
		}
		m.rivals[s] = s.response()
		m.division.Add(m.rivals[s])
	case waited && !waits:
		delete(m.rivals, s)
		m.division.Remove(response)
	}
}

// response describes s by what it expects, or by what it wants now if that is more.
func (s *Session) response() admission.Response {
	return admission.Response{Client: s.request.Client, Work: max(s.work, dag.Work(len(s.waiters)))}
}

// measure counts a block towards its upstream's capacity.
func (m *room) measure(b block.Block, from string, f *fetch, now time.Time) {
	if len(m.rivals) == 0 {
		return
	}
	meter := m.meters[from]
	if meter == nil {
		maps.DeleteFunc(m.meters, func(_ string, old *admission.Meter) bool { return now.Sub(old.Last) > meterLife })
		meter = &admission.Meter{}
		m.meters[from] = meter
	}
	meter.Add(dag.WorkOf(1, int64(len(b.Data()))), f == nil || f.lead().session.sized, m.contended, now)
}

// load describes the given candidates together. It has no rivals if one of them is free.
func (m *room) load(candidates []plan.Candidate) (load admission.Load) {
	busy := make([]bool, len(candidates))
	for s, response := range m.rivals {
		waits := false
		for i, c := range candidates {
			if s.head.queuedFor(c.Name) {
				busy[i], waits = true, true
			}
		}
		if waits {
			load.Rivals = append(load.Rivals, response)
		}
	}
	if slices.Contains(busy, false) {
		load.Rivals = nil
	}
	for _, c := range candidates {
		if meter := m.meters[c.Name]; meter != nil {
			load.Capacity = load.Plus(meter.Capacity())
		}
		load.Starting, load.Latency = load.Starting || climbing(&c), max(load.Latency, c.Latency)
	}
	return load
}

func (f *fetch) queuedFor(name string) bool {
	return slices.ContainsFunc(f.attempts, func(a *attempt) bool {
		return a.state == queued && slices.ContainsFunc(a.choices, func(c choice) bool { return c.Name == name })
	})
}

// Expect implements dag.Source.
func (s *Session) Expect(work dag.Work) {
	defer s.lock()()
	s.work, s.walks = work, true
}

// weigh returns why the upstreams have no room for what the session expects. It
// decides once, at the first block that the session's walk adds to their work.
func (s *Session) weigh() error {
	if s.sized || !s.walks {
		return nil
	}
	r, now := s.r, time.Now()
	if s.learnSize(); s.work <= s.granted || s.servedBy == SharedName {
		return nil
	}
	var load admission.Load
	if len(r.room.rivals) > 0 {
		_, candidates := r.opts.Fleet.Candidates(now, s.root)
		load = r.room.load(likeliest(candidates))
	}
	if wait := r.room.gate.Admit(s.response(), s.entered, load, now); wait > 0 {
		return fmt.Errorf("the upstreams could not finish so large a response in good time: %w",
			&block.BusyError{Reason: string(pool.Overloaded), RetryAfter: wait})
	}
	return nil
}

func (s *Session) learnSize() {
	if !s.sized && s.servedBy != "" {
		s.r.room.gate.Saw(s.work)
	}
	s.sized = true
}

// likeliest returns the candidates that will be asked first.
func likeliest(candidates []plan.Candidate) []plan.Candidate {
	candidates = slices.DeleteFunc(candidates, func(c plan.Candidate) bool { return c.Wait > 0 || c.Holding == plan.Lacks })
	if slices.ContainsFunc(candidates, func(c plan.Candidate) bool { return c.Holding > plan.Unknown }) {
		candidates = slices.DeleteFunc(candidates, func(c plan.Candidate) bool { return c.Holding == plan.Unknown })
	}
	if len(candidates) == 0 {
		return nil
	}
	rank := candidates[0].Rank
	return slices.DeleteFunc(candidates, func(c plan.Candidate) bool { return c.Rank != rank })
}
