package upstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-gateway/sluice/block"
)

// Probe asks the gateway for the empty block in each format, as the trustless
// gateway specification provides. It returns the names of those that it offers,
// and the time of its quickest answer.
func (s *HTTPStore) Probe(ctx context.Context) (formats []string, roundTrip time.Duration, err error) {
	for _, format := range []struct {
		name string
		try  func() error
	}{
		{"raw blocks", func() error { _, err := s.getRaw(ctx, emptyCID, false); return err }},
		{"CARs", func() error {
			want := CAR{Root: emptyCID, Scope: "block", Limit: maxCARHeader}
			return s.stream(ctx, want, false, func(block.Block) bool { return true })
		}},
	} {
		start := time.Now()
		failure := format.try()
		if took := time.Since(start); roundTrip == 0 || took < roundTrip {
			roundTrip = took
		}
		if failure == nil {
			formats = append(formats, format.name)
		} else if err == nil || errors.Is(err, ErrUnsupported) {
			err = failure
		}
	}
	if len(formats) == 0 {
		return nil, 0, fmt.Errorf("/ipfs/%s: %w", emptyCID, err)
	}
	return formats, roundTrip, nil
}
