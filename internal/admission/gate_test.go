package admission_test

import (
	"slices"
	"testing"
	"time"

	"github.com/sluice-gateway/sluice/internal/admission"
	"github.com/sluice-gateway/sluice/internal/dag"
)

// These pin single decisions. What they add up to under load is tested in
// internal/retriever, on virtual time.

const ms = time.Millisecond

var epoch = time.Unix(1e9, 0)

// several returns so many responses of 40 blocks.
func several(n int, client string) []admission.Response {
	return slices.Repeat([]admission.Response{{Client: client, Work: 40}}, n)
}

// desk is an upstream that does 300 blocks a second, with the given responses waiting.
func desk(rivals ...[]admission.Response) admission.Load {
	return admission.Load{Rivals: slices.Concat(rivals...), Capacity: admission.Capacity{All: 300, Begun: 300}, Latency: 40 * ms}
}

// flood asks for r every 10 ms until it is refused, and returns when that was.
func flood(g *admission.Gate, r admission.Response, load admission.Load) time.Duration {
	at := time.Duration(0)
	for at < time.Minute && g.Admit(r, epoch.Add(at), load, epoch.Add(at)) == 0 {
		at += 10 * ms
	}
	return at
}

func TestABurstPassesUntilItHasLasted(t *testing.T) {
	crowded := desk(several(60, "a"))
	slow, starting := crowded, crowded
	slow.Latency = time.Second
	starting.Latency, starting.Starting = time.Second, true
	for name, c := range map[string]struct {
		load admission.Load
		want time.Duration
	}{
		"with room":         {desk(several(5, "a")), time.Minute},
		"without":           {crowded, 430 * ms},
		"a slow upstream":   {slow, 2030 * ms},
		"from a cold start": {starting, 8030 * ms},
		"too large a burst": {desk(several(400, "a")), 0},
	} {
		if got := flood(&admission.Gate{}, admission.Response{Client: "a", Work: 40}, c.load); got != c.want {
			t.Errorf("%s: refused after %v, want %v", name, got, c.want)
		}
	}
}

func TestAnOverloadIsOfOneClientAndOneSize(t *testing.T) {
	var g admission.Gate
	load := desk(several(60, "heavy"))
	now := epoch.Add(flood(&g, admission.Response{Client: "heavy", Work: 40}, load))
	for r, want := range map[admission.Response]bool{
		{Client: "heavy", Work: 40}:   false,
		{Client: "heavy", Work: 2}:    true,
		{Client: "heavy", Work: 4000}: true,
		{Client: "light", Work: 40}:   true,
	} {
		if wait := g.Admit(r, now, load, now); (wait == 0) != want {
			t.Errorf("%v must wait %v", r, wait)
		}
	}
	if now = now.Add(4 * time.Second); g.Admit(load.Rivals[0], now, load, now) != 0 {
		t.Error("the overload outlasted a calm")
	}
}

func TestARequestOfUnknownSizeIsTakenToBeLikeMost(t *testing.T) {
	var g admission.Gate
	load := desk(several(60, "a"))
	now := epoch.Add(flood(&g, load.Rivals[0], load))
	guess := func(sizes ...dag.Work) time.Duration {
		for _, work := range sizes {
			g.Saw(work)
		}
		_, wait := g.Guess("a", func() admission.Load { return load }, now)
		return wait
	}
	if guess(40, 1, 40) == 0 {
		t.Error("it was let in among large files")
	}
	if guess(1, 1) != 0 {
		t.Error("it was refused among small files")
	}
}

func TestAMeterLeavesOutIdleTime(t *testing.T) {
	var m admission.Meter
	for _, since := range []time.Time{epoch, epoch.Add(time.Hour)} {
		for i := range 100 {
			m.Add(1, i%2 == 0, since, since.Add(time.Duration(i+1)*10*ms))
		}
	}
	if c := m.Capacity(); c.All < 99 || c.All > 101 || c.Begun < 49 || c.Begun > 51 {
		t.Errorf("got %+v, want 100 a second, half of it for begun responses", c)
	}
}
