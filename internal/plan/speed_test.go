package plan

import (
	"testing"
	"time"

	"github.com/sluice-gateway/sluice/block"
)

func untimed(c *Candidate) { c.Latency = 0 }

// ended is a request that took so long, and came to an outcome a while ago.
func ended(outcome Outcome, took, ago time.Duration) trait {
	start := now.Add(-ago - took)
	return func(c *Candidate) { c.Speed = c.Speed.Sent(start).After(outcome, start, start.Add(took)) }
}

func pending(d time.Duration) trait {
	return func(c *Candidate) { c.Speed = c.Speed.Sent(now.Add(-d)) }
}

func TestSlowUpstreamsBesideQuickOnes(t *testing.T) {
	slow := func(c *Candidate) { c.Latency = 1500 * ms; ended(Served, 1500*ms, 0)(c) }
	table{
		{"one that is many times slower is kept in reserve", fresh, all(u(slow), u()), "ask 1 0, 0 after 1.5s"},
		{"but asked for what the quick one lacks", fresh, all(u(slow), u(said(block.ErrNotFound))), "ask 0"},
		{"or has no room for", fresh, all(u(slow), u(said(refusal))), "ask 0"},
		{"and timed again now and then", fresh, all(u(ended(Served, time.Second, time.Minute)), u()), "ask 1 0, 0 after 1s and now as a probe"},
		{"one quick answer then takes it back", fresh, all(u(ended(Served, time.Second, time.Minute), ended(Served, ms, 0)), u()), "ask 0 1"},
		{"one that is untried is tried", fresh, all(u(), u(untimed)), "ask 1 0"},
		{"by one request at a time", fresh, all(u(), u(untimed, pending(ms))), "ask 0 1, 1 after 100ms"},
		{"a wait that goes on counts", fresh, all(u(pending(300*ms)), u()), "ask 1 0, 0 after 300ms"},
		{"unless others are answered meanwhile", fresh, all(u(pending(300*ms), ended(Served, 10*ms, 0)), u()), "ask 0 1"},
		{"so does one that was given up", fresh, all(u(untimed, ended(GivenUp, time.Second, 0)), u()), "ask 1 0, 0 after 1s"},
		{"a quick miss does not", fresh, all(u(ended(Served, time.Second, 9*time.Second), ended(Declined, ms, 0)), u()), "ask 1 0, 0 after 1s"},
		{"a slow one is hedged by its rival's time", begun, all(u(slow, silent(Retrieval, 0)), u()), "wait 80ms"},
		{"and an untimed one sooner", begun, all(u(untimed, silent(Retrieval, 0)), u()), "wait 20ms"},
		{"a rival that has missed is none", begun, all(u(slow, silent(Retrieval, 0)), u(said(block.ErrNotFound))), "wait 3s"},
		{"while nobody is timed, that is watched for", begun, all(u(untimed, silent(Retrieval, 0)), u(untimed)), "wait 10ms"},
		{"but not for long", begun, all(u(untimed, silent(Retrieval, 100*ms)), u(untimed)), "hedge 1"},
	}.check(t)
}
