package retriever

// A ledger is what the upstreams have sent on a session's account.
type ledger struct {
	fetched map[string]int64 // bytes, by upstream
	closed  bool
}

// charge puts bytes from an upstream on the session's account.
func (s *Session) charge(from string, bytes int64) {
	if s.closed {
		s.reportUnsent(from, bytes)
		return
	}
	if s.fetched == nil {
		s.fetched = map[string]int64{}
	}
	s.fetched[from] += bytes
}

// balance closes the account, and reports what was fetched beyond what the client
// was sent. Each upstream gets its share of that.
func (s *Session) balance(sent int64) {
	s.closed = true
	var total int64
	for _, bytes := range s.fetched {
		total += bytes
	}
	if total <= sent {
		return
	}
	for from, bytes := range s.fetched {
		s.reportUnsent(from, int64(float64(total-sent)*(float64(bytes)/float64(total))))
	}
}

func (s *Session) reportUnsent(from string, bytes int64) {
	s.r.opts.Observe(Event{Kind: Unsent, Request: &s.request, Upstream: from, Bytes: bytes})
}
