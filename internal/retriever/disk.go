package retriever

import (
	"slices"

	"github.com/sluice-gateway/sluice/block"
)

// readDisk reads f's block from the disk cache, and turns to the upstreams if
// it is gone or damaged. Read-ahead takes turns, and a reader does not.
func (r *Retriever) readDisk(f *fetch, urgent bool) {
	f.readingDisk = true
	go func() {
		if !urgent {
			r.diskReads <- struct{}{}
			defer func() { <-r.diskReads }()
		}
		r.mu.Lock()
		wanted := !f.done
		r.unlock()
		if !wanted {
			return
		}
		b, ok := r.opts.Disk.Get(f.cid)

		r.mu.Lock()
		defer r.unlock()
		f.readingDisk = false
		switch {
		case f.done:
		case ok:
			r.deliver(f, b, nil)
		default:
			r.fetchAgain(f)
		}
	}()
}

// fetchAgain turns to the upstreams for a block that the disk has lost. Its
// waiters have not passed the door yet, since they seemed to need no upstream.
func (r *Retriever) fetchAgain(f *fetch) {
	for _, w := range slices.Clone(f.waiters) {
		if err := w.session.admit(f.key); err != nil {
			r.leave(f, w.want)
			w.session.answer(w.want, block.Block{}, nil, err)
		}
	}
	if r.advance(f); !f.done {
		for _, w := range f.waiters {
			w.session.recordQuery()
		}
	}
}
