package main

import (
	"fmt"
	"time"

	"github.com/sluice-gateway/sluice/internal/testbed"
)

const (
	overloadRate = 1500 // requests a second
	serviceTime  = 40 * time.Millisecond
	phaseSeconds = 8
	settling     = 3 // seconds of each phase that are not judged
	clientWait   = 2 * time.Second
)

// capacities are the upstream's requests a second, by phase.
var capacities = []int{300, 100, 900}

// overload sends requests for distinct blocks of 4 KiB at a fixed rate. The
// origin takes 40 ms for each, serves 12, then 4, then 36 at once for 8 s each,
// and queues the rest. Clients wait 2 s. The last 5 s of each phase are judged:
// goodput by the answers that ended in them, the rest by the requests that began
// in them. nginx and Rainbow, which have no limit, get the first phase only.
func overload(s *scene) {
	k := newStock()
	items := many(len(capacities)*phaseSeconds*overloadRate, 4*kib, k.block)
	limit, goodput, latency := panel{title: "Limit, requests in flight"},
		panel{title: "Goodput, answers a second"}, panel{title: "Latency of those answers, p99, ms"}
	play := func(s *scene, phases int) {
		all, limits := s.flood(k, items[:phases*phaseSeconds*overloadRate])
		for phase := range phases {
			s.judgePhase(all, phase)
		}
		served, p99 := timeline(all, phases*phaseSeconds)
		limit.series = append(limit.series, series{name: s.who.name, points: limits})
		goodput.series = append(goodput.series, series{name: s.who.name, points: served})
		latency.series = append(latency.series, series{name: s.who.name, points: p99})
	}
	s.each([]contestant{sluice, haproxy12, haproxy36}, func(s *scene) { play(s, len(capacities)) })
	goodput.series = append(goodput.series, capacitySeries())
	s.plot("overload", chart{xTitle: "Seconds, at 1,500 requests a second", xTicks: []float64{0, 4, 8, 12, 16, 20, 24},
		height: 130, panels: []panel{limit, goodput, latency}})
	s.each([]contestant{nginxPlain, rainbowBlocks}, func(s *scene) { play(s, 1) })
}

func (s *scene) flood(k *stock, items []item) (all answers, limits []point) {
	options := func(capacity int) testbed.OriginOptions {
		return testbed.OriginOptions{Delay: serviceTime, Workers: capacity / int(time.Second/serviceTime)}
	}
	origin := s.origin(k.Content, options(capacities[0]))
	v := s.start(origin.URL)
	s.tasks.Go(func() {
		for _, capacity := range capacities[1:] {
			if s.sleep(phaseSeconds * time.Second) {
				origin.Set(options(capacity))
			}
		}
	})
	limits = s.watchLimit(v, func() { all = s.atRate(v.URL, items, overloadRate, clientWait) })
	return all, limits
}

// servedIn returns the good answers that ended in a span of seconds of the run.
func (all answers) servedIn(from, to float64) answers {
	return all.where(func(a answer) bool {
		at := a.end().Sub(all[0].start).Seconds()
		return a.ok() && at >= from && at < to
	})
}

func (s *scene) judgePhase(all answers, phase int) {
	from, to, capacity := phase*phaseSeconds+settling, (phase+1)*phaseSeconds, capacities[phase]
	name := fmt.Sprintf("at %d/s: ", capacity)
	served, begun := all.servedIn(float64(from), float64(to)), all[from*overloadRate:to*overloadRate]
	s.report(figure{what: name + "goodput", value: percent(len(served), capacity*(to-from)), unit: "%", target: atLeast(93)})
	s.report(figure{what: name + "p99", value: begun.where(answer.ok).millis(0.99), unit: " ms", target: atMost(400)})
	s.reportRefusals(name, begun.where(answer.failed), 20*time.Millisecond)
}

// reportRefusals reports how many of the requests that were not served got a
// prompt 503. If there are none, none was late.
func (s *scene) reportRefusals(name string, others answers, within time.Duration) {
	refused := others.where(func(a answer) bool { return a.refused })
	prompt := refused.where(func(a answer) bool { return a.took <= within })
	share := 100.0
	if len(others) > 0 {
		share = percent(len(prompt), len(others))
	}
	s.report(figure{
		what: fmt.Sprintf("%sothers told to retry within %d ms", name, within.Milliseconds()), value: share, unit: "%", target: atLeast(100),
		note: fmt.Sprintf("of %d, %d not told and %d told late; p99 %s", len(others), len(others)-len(refused),
			len(refused)-len(prompt), number(others.millis(0.99), " ms")),
	})
}

func timeline(all answers, seconds int) (goodput, p99 []point) {
	const step = 0.4 // a whole number of service times, or the plot would ripple
	for i := range int(float64(seconds) / step) {
		at := float64(i) * step
		served := all.servedIn(at, at+step)
		goodput = append(goodput, point{at + step/2, float64(len(served)) / step})
		p99 = append(p99, point{at + step/2, served.millis(0.99)})
	}
	return goodput, p99
}

func capacitySeries() series {
	l := series{name: "Capacity", dashed: true}
	for i, capacity := range capacities {
		l.points = append(l.points,
			point{float64(i * phaseSeconds), float64(capacity)}, point{float64((i + 1) * phaseSeconds), float64(capacity)})
	}
	return l
}
