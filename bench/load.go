package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// An answer is how one request went.
type answer struct {
	start   time.Time
	took    time.Duration
	bytes   int64
	refused bool  // by a 503 with Retry-After
	err     error // nil if the item came whole
}

func (a answer) ok() bool       { return a.err == nil }
func (a answer) failed() bool   { return a.err != nil }
func (a answer) end() time.Time { return a.start.Add(a.took) }

// get asks the server at url for an item, and waits for it at most so long.
func (s *scene) get(url string, it item, patience time.Duration) answer {
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	var arrived atomic.Int64
	a := answer{start: time.Now()}
	a.refused, a.err = s.read(ctx, url, it, &arrived)
	a.took, a.bytes = time.Since(a.start), arrived.Load()
	return a
}

func (s *scene) read(ctx context.Context, url string, it item, arrived *atomic.Int64) (refused bool, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url+it.path, nil)
	if err != nil {
		return false, err
	}
	response, err := s.client.Do(request)
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		why, _ := io.ReadAll(io.LimitReader(response.Body, 4*kib))
		refused = response.StatusCode == http.StatusServiceUnavailable && response.Header.Get("Retry-After") != ""
		return refused, fmt.Errorf("%s: %s", response.Status, why)
	}
	if err = it.verify(counter{response.Body, arrived}); errors.Is(err, errWrong) {
		s.wrong.Add(1)
	}
	return false, err
}

type counter struct {
	from  io.Reader
	total *atomic.Int64
}

func (c counter) Read(p []byte) (int, error) {
	n, err := c.from.Read(p)
	c.total.Add(int64(n))
	return n, err
}

type answers []answer

// atOnce asks for all the items together.
func (s *scene) atOnce(url string, items []item, patience time.Duration) answers {
	return s.atRate(url, items, math.MaxInt32, patience)
}

// atRate asks for so many items a second, whatever becomes of earlier requests.
func (s *scene) atRate(url string, items []item, rate int, patience time.Duration) answers {
	all := make(answers, len(items))
	s.pace(len(items), rate, func(i int) { all[i] = s.get(url, items[i], patience) })
	return all
}

// pace makes so many calls a second, each in a goroutine, and waits for them.
func (s *scene) pace(count, rate int, call func(i int)) {
	var calls sync.WaitGroup
	start := time.Now()
	for i := range count {
		if s.ctx.Err() == nil {
			time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / time.Duration(rate))))
		}
		calls.Go(func() { call(i) })
	}
	calls.Wait()
}

func (all answers) where(keep func(answer) bool) answers {
	return slices.DeleteFunc(slices.Clone(all), func(a answer) bool { return !keep(a) })
}

// millis returns a quantile of the time taken, or NaN if there are no answers.
func (all answers) millis(q float64) float64 {
	times := make([]float64, len(all))
	for i, a := range all {
		times[i] = a.took.Seconds() * 1000
	}
	return quantile(times, q)
}

// seconds returns the time from the first request to the last answer.
func (all answers) seconds() float64 {
	first := slices.MinFunc(all, func(a, b answer) int { return a.start.Compare(b.start) })
	last := slices.MaxFunc(all, func(a, b answer) int { return a.end().Compare(b.end()) })
	return last.end().Sub(first.start).Seconds()
}

// firstError returns nil if every item came whole.
func (all answers) firstError() error {
	if failed := all.where(answer.failed); len(failed) > 0 {
		return fmt.Errorf("%d of %d failed, the first with %w", len(failed), len(all), failed[0].err)
	}
	return nil
}

// reportServed reports the share of the items that came whole.
func (s *scene) reportServed(what string, all answers, goal target) {
	f := figure{what: what, value: percent(len(all.where(answer.ok)), len(all)), unit: "%", target: goal}
	if err := all.firstError(); err != nil {
		f.note = fmt.Sprintf("%.60s", err)
	}
	s.report(f)
}

// quantile goes by nearest rank.
func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	return slices.Sorted(slices.Values(values))[max(0, int(math.Ceil(q*float64(len(values))))-1)]
}

func percent(part, whole int) float64 { return 100 * float64(part) / float64(whole) }
