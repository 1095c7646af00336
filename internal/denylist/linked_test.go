package denylist

import (
	"testing"

	"github.com/ipfs/go-cid"
)

func TestLinksAreForgottenOldestFirstAndCanBeLearnedAgain(t *testing.T) {
	var l linked
	rules, parent, child := new(Rules), cid.MustParse(v1), cid.MustParse(other)
	learn := func() { l.add(rules, Entry{CID: parent}, parent, []fingerprint{linkKey(child)}) }
	learn()
	crowd := make([]fingerprint, generationSize)
	for i := range crowd {
		crowd[i][0] = uint32(i)
	}
	for round, want := range []bool{true, true, false} {
		l.add(rules, Entry{Name: "example.com"}, cid.Undef, crowd)
		if _, found := l.find(child); found != want || l.has(rules, parent) != (round == 0) {
			t.Fatalf("round %d: found is %v, and the parent counts as read: %v", round, found, l.has(rules, parent))
		}
	}
	learn()
	if e, _ := l.find(child); e.CID != parent {
		t.Errorf("got %v", e)
	}
}
