package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"
)

// Waiting for a slow contestant would take minutes and show nothing more.
const (
	ownPatience  = 30 * time.Second
	peerPatience = 3 * time.Second
)

// A transfer is a download, perhaps cut short, and what it cost the server.
type transfer struct {
	answer
	cpu  float64 // seconds for each GiB
	note string  // if it was cut short
}

func (t transfer) mbits() float64 { return float64(t.bytes) * 8 / 1e6 / t.took.Seconds() }

// rate is over what arrived.
func (t transfer) rate(what string, goal target) figure {
	return figure{what: what, value: t.mbits(), unit: " Mbit/s", target: goal, cpu: t.cpu, note: t.note}
}

func (t transfer) share(what string, linkMbits float64, goal target) figure {
	f := t.rate(what, goal)
	f.value, f.unit = 100*f.value/linkMbits, "%"
	return f
}

// duration is unknown for a transfer that was cut short.
func (t transfer) duration(what string, goal target) figure {
	f := figure{what: what, value: t.took.Seconds(), unit: " s", target: goal, note: t.note}
	if t.failed() {
		f.value = math.NaN()
	}
	return f
}

// download gets an item. The gateway must deliver all of it; the others may run
// out of time, but must not fail.
func (s *scene) download(v *server, it item) transfer {
	if s.who.name != ownName {
		return s.downloadWithin(v, it, peerPatience)
	}
	t := s.downloadWithin(v, it, ownPatience)
	if t.failed() {
		check(errors.New(t.note))
	}
	return t
}

func (s *scene) downloadWithin(v *server, it item, patience time.Duration) transfer {
	before := v.cpu()
	t := transfer{answer: s.get(v.URL, it, patience)}
	if t.bytes >= 16*mib { // with less, the kernel's ticks are too coarse
		t.cpu = (v.cpu() - before) * gib / float64(t.bytes)
	}
	if errors.Is(t.err, context.DeadlineExceeded) {
		t.note = fmt.Sprintf("stopped at %s with %s", patience, number(float64(t.bytes)/mib, " MiB"))
	} else {
		check(t.err)
	}
	return t
}

// background starts a download of a file of 256 MiB from each URL. The function
// that it returns gives their rates in Mbit/s over the time that work takes.
func (s *scene) background(k *stock, urls ...string) func(work func()) []float64 {
	files := many(len(urls), 256*mib, k.file)
	arrived := make([]atomic.Int64, len(urls))
	broken := make(chan error, len(urls))
	for i, url := range urls {
		s.tasks.Go(func() {
			if _, err := s.read(s.ctx, url, files[i], &arrived[i]); err != nil {
				broken <- err
			}
		})
	}
	return func(work func()) []float64 {
		start := time.Now()
		for i := range arrived {
			arrived[i].Store(0)
		}
		work()
		if len(broken) > 0 {
			check(<-broken)
		}
		rates := make([]float64, len(urls))
		for i := range rates {
			rates[i] = float64(arrived[i].Load()) * 8 / 1e6 / time.Since(start).Seconds()
		}
		return rates
	}
}

func sum(values []float64) (total float64) {
	for _, value := range values {
		total += value
	}
	return total
}
