package names

import (
	"context"
	"fmt"
	"time"

	"github.com/ipfs/boxo/ipns"
)

// A Record is a signed IPNS record that has been validated.
type Record struct {
	Bytes []byte
	// TTL is how long the record says that it may be cached.
	TTL time.Duration

	sequence uint64
	validity time.Time
}

func (r Record) newerThan(o Record) bool {
	return r.sequence > o.sequence || r.sequence == o.sequence && r.validity.After(o.validity)
}

// fetchRecord returns the newest valid record on offer. A known one that is
// still valid takes part, so that an upstream cannot roll a name back.
func (r *Resolver) fetchRecord(ctx context.Context, key Name, known *entry) *entry {
	var best *entry
	accept := func(data []byte) error {
		e, err := validate(key, data)
		if err != nil {
			return fmt.Errorf("invalid record: %w", err)
		}
		if best == nil || e.record.newerThan(best.record) {
			best = e
		}
		return nil
	}
	if err := r.opts.Records(ctx, string(key), accept); err != nil {
		return &entry{err: err}
	}
	if known != nil && known.err == nil {
		_ = accept(known.record.Bytes) // it may have run out
	}
	return best
}

func validate(key Name, data []byte) (*entry, error) {
	name, err := ipns.NameFromString(string(key))
	if err != nil {
		return nil, err
	}
	record, err := ipns.UnmarshalRecord(data)
	if err != nil {
		return nil, err
	}
	if err := ipns.ValidateWithName(record, name); err != nil {
		return nil, err
	}
	value, err := record.Value()
	if err != nil {
		return nil, err
	}
	e := &entry{record: Record{Bytes: data}}
	if e.link, err = parseLink(value.String()); err != nil {
		return nil, err
	}
	// Validation has read the validity, and the other two may be left out.
	e.record.validity, _ = record.Validity()
	e.record.sequence, _ = record.Sequence()
	ttl, _ := record.TTL()
	e.record.TTL = max(min(ttl, maxTTL, time.Until(e.record.validity)), 0)
	e.expires = time.Now().Add(e.record.TTL)
	return e, nil
}
