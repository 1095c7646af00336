package upstream

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/ipfs/go-cid"
	"github.com/ipld/go-car/v2"

	"github.com/sluice-gateway/sluice/block"
)

const (
	maxCARHeader  = 64 << 10
	maxCARSection = block.MaxSize + 512 // a block and its CID
)

var errBrokenCAR = errors.New("broken CAR")

// A CAR asks a gateway for several blocks at once, in the terms of the
// trustless gateway specification.
type CAR struct {
	Root cid.Cid
	Path []string
	// Scope is block, entity or all.
	Scope string
	// Bytes is empty, or from:to within an entity.
	Bytes string
	// Size is how many bytes it should bring, or 0 if that is unknown.
	Size int64
	// Limit is the most bytes that are read. The rest of the CAR is dropped.
	Limit int64
}

// reachesOn reports whether it asks for more than its root, which is all that
// Kubo applies only-if-cached to.
func (c CAR) reachesOn() bool { return len(c.Path) > 0 || c.Scope != "block" }

func (c CAR) call(heldOnly bool) call {
	query := "format=car&dag-scope=" + c.Scope
	if c.Bytes != "" {
		query += "&entity-bytes=" + c.Bytes
	}
	return call{
		method:   http.MethodGet,
		path:     strings.Join(append([]string{"/ipfs", c.Root.String()}, c.Path...), "/"),
		query:    query,
		accept:   carType + "; version=1; order=dfs; dups=n",
		heldOnly: heldOnly,
	}
}

// stream yields the blocks of a CAR as each is verified, until yield reports
// false. It assumes nothing of which blocks come, how often or in what order:
// the caller judges a CAR by what it brought.
func (s *HTTPStore) stream(ctx context.Context, want CAR, heldOnly bool, yield func(block.Block) bool) error {
	res, err := s.do(ctx, want.call(heldOnly))
	if err != nil {
		return err
	}
	defer res.Body.Close()
	switch mediaType(res) {
	case carType:
	case pageType:
		return fmt.Errorf("%w (%w in place of a CAR)", ErrUnsupported, errPage)
	case rawType: // it ignored the format, and the root is better than nothing
		s.car.refused(true)
		if b, err := readBlock(res, want.Root); err == nil {
			yield(b)
			return nil
		}
		fallthrough
	default:
		return fmt.Errorf("%w (no CAR in the answer)", ErrUnsupported)
	}

	body := &io.LimitedReader{R: res.Body, N: want.Limit}
	err = readCAR(body, func(b block.Block) bool {
		s.car.worked()
		return yield(b)
	})
	// Kubo ends a vain search for the root with 200, and then breaks off.
	if err != nil && body.N == want.Limit && !heldOnly && errors.Is(s.Stat(ctx, want.Root), ErrNotHeld) {
		return fmt.Errorf("%w (an empty answer)", ErrGaveUp)
	}
	if body.N == 0 && !errors.Is(err, block.ErrMismatch) {
		return nil
	}
	return err
}

func readCAR(r io.Reader, yield func(block.Block) bool) error {
	blocks, err := car.NewBlockReader(bufio.NewReader(r),
		car.WithTrustedCAR(true), // block.New does the checking
		car.MaxAllowedHeaderSize(maxCARHeader),
		car.MaxAllowedSectionSize(maxCARSection))
	for err == nil {
		section, nextErr := blocks.Next()
		if err = nextErr; err != nil {
			break
		}
		b, checkErr := block.New(section.Cid(), section.RawData())
		if errors.Is(checkErr, block.ErrMismatch) {
			return checkErr
		}
		if checkErr == nil && !yield(b) {
			return nil
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return fmt.Errorf("%w: %w", errBrokenCAR, withoutAddresses(err))
}

// streamOrExplain is stream, but gives an error for a CAR that brought no block.
// That is ErrUnsupported wherever a request for the root alone may do better:
// the fault may lie with the path, or with a gateway that does not know CARs.
func (s *HTTPStore) streamOrExplain(ctx context.Context, want CAR, yield func(block.Block) bool) error {
	empty := true
	err := s.stream(ctx, want, HeldOnly(ctx), func(b block.Block) bool {
		empty = false
		return yield(b)
	})
	if !empty || ctx.Err() != nil {
		return err
	}
	whole, known := len(want.Path) == 0, s.car.known()
	switch {
	case whole && !known && errors.Is(err, ErrUnsupported):
		s.car.refused(refusesForm(err))
	case errors.Is(err, ErrUnsupported) && known:
	case whole && (errors.Is(err, ErrNotHeld) || errors.Is(err, ErrGaveUp) || known && isMiss(err)):
		return err
	case err != nil && !isStatus(err) && !isMiss(err):
		return err // busy or broken, whatever is asked
	case whole && !known:
		s.car.failedFor(block.Key(want.Root), conclusive)
	case !known && !errors.Is(err, ErrNotHeld):
		s.car.failedFor(block.Key(want.Root), 1)
	}
	if isStatus(err) || errors.Is(err, errPage) { // the control shows whether it fails for everything
		return fmt.Errorf("%w (for a CAR: %w)", ErrUnsupported, err)
	}
	return fmt.Errorf("%w (a CAR with no blocks)", ErrUnsupported)
}

// getByCAR gets one block from a gateway that offers CARs only.
func (s *HTTPStore) getByCAR(ctx context.Context, c cid.Cid, heldOnly bool) (found block.Block, err error) {
	want := CAR{Root: c, Scope: "block", Limit: maxCARHeader + 2*maxCARSection}
	err = s.stream(ctx, want, heldOnly, func(b block.Block) bool {
		if found.Key() != "" {
			return false // read on just far enough to see a clean end
		}
		if b.Key() == block.Key(c) {
			found = b
		}
		return true
	})
	switch {
	case found.Key() != "":
		return found, nil
	case err == nil: // as an offline Kubo answers for what it lacks
		err = fmt.Errorf("%w (a CAR without it)", block.ErrNotFound)
	}
	return found, err
}
