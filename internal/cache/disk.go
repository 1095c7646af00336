package cache

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/ratelog"
)

const (
	// The index is in memory, so the number of blocks needs a bound too: one
	// for each pageSize of capacity, but no fewer than leastBlocks.
	pageSize    = 4 << 10
	leastBlocks = 2 << 20

	markInterval = time.Second     // between saves of new marks
	writePause   = 5 * time.Second // after a failed write
)

// DiskOptions configures a Disk.
type DiskOptions struct {
	// Dir is created if need be. The cache keeps to one folder inside it.
	Dir string
	// Capacity is the most bytes that the cache's files take.
	Capacity int64
	// Log receives faults, at a bounded rate. Nil means slog.Default.
	Log *slog.Logger
}

// Disk is a cache that outlives the process. Blocks are appended to segment
// files and evicted a segment at a time, oldest first. A block that is asked
// for again is marked and outlasts those that are not, so that no single
// download can flush the cache.
type Disk struct {
	index    *index
	backlog  *backlog
	capacity int64
	damage   *ratelog.Logger
	failures *ratelog.Logger

	hits, misses atomic.Uint64

	// These belong to the goroutine in run, and to Close once that has ended.
	writer      *writer
	pausedUntil time.Time
	released    bool                    // another process may have the folder
	heir        func(block.Block) error // if set, writes for a released cache

	tasks         chan func()
	stop, stopped chan struct{}
	close         func() error
}

// OpenDisk loads the cache in opts.Dir, and shrinks it to opts.Capacity. It
// fails if the path cannot be a folder or another process uses the cache. A
// full or read-only disk is no error: what it holds is served.
func OpenDisk(opts DiskOptions) (*Disk, error) {
	if opts.Dir == "" || opts.Capacity <= 0 {
		return nil, errors.New("a disk cache needs a folder and a size above 0")
	}
	segmentSize := segmentSizeFor(opts.Capacity)
	d := &Disk{
		index: &index{minCharge: min(pageSize, opts.Capacity/leastBlocks)},
		// Marks reach the index after their batch, which therefore must be too
		// small to evict its own blocks.
		backlog:  newBacklog(min(chunkSize, segmentSize)),
		capacity: opts.Capacity,
		damage:   ratelog.New(opts.Log, time.Minute, 1),
		failures: ratelog.New(opts.Log, time.Minute, 1),
		tasks:    make(chan func()),
		stop:     make(chan struct{}),
		stopped:  make(chan struct{}),
	}
	d.writer = &writer{
		path:        filepath.Join(opts.Dir, folderName),
		index:       d.index,
		damage:      d.damage,
		capacity:    opts.Capacity,
		segmentSize: segmentSize,
	}
	if err := d.writer.attach(); err != nil {
		if d.writer.folder == nil && !unwritable(err) {
			return nil, fmt.Errorf("opening the disk cache: %w", err)
		}
		d.pause(err)
	}
	d.close = sync.OnceValue(d.shutDown)
	go d.run()
	return d, nil
}

// Has reports, without I/O, whether Get is likely to find the block.
func (d *Disk) Has(key string) bool {
	// Here and below the backlog comes first: a block leaves it only after it
	// has entered the index, so it cannot slip between the two looks.
	id := idOf(key)
	_, waiting := d.backlog.find(id)
	return waiting || d.index.has(id)
}

// Get reads and verifies a block. A damaged one is forgotten, and is a miss.
// The block's bytes are the caller's alone.
func (d *Disk) Get(c cid.Cid) (block.Block, bool) {
	id := idOf(block.Key(c))
	b, ok := d.backlog.use(id)
	if ok {
		var err error
		b, err = block.New(c, bytes.Clone(b.Data()))
		ok = err == nil
	}
	if !ok {
		b, ok = d.read(id, c)
	}
	if ok {
		d.hits.Add(1)
	} else {
		d.misses.Add(1)
	}
	return b, ok
}

func (d *Disk) read(id blockID, c cid.Cid) (block.Block, bool) {
	for {
		l, ok := d.index.use(id)
		if !ok {
			return block.Block{}, false
		}
		data, err := l.segment.read(l.record)
		if err == nil {
			var b block.Block
			if b, err = block.New(c, data); err == nil {
				return b, true
			}
		}
		if d.index.drop(l) {
			d.damage.Warn("dropped a damaged part of the disk cache", "error", fmt.Errorf("%s: %w", l.segment.path(blocksExt), err))
			return block.Block{}, false
		}
		// The segment was evicted under us. The block may have been copied.
	}
}

// Touch notes that a faster cache served the block, which is a use like Get.
func (d *Disk) Touch(key string) {
	// The index is tried first too, which spares the hot path the backlog's lock.
	id := idOf(key)
	if _, ok := d.index.use(id); ok {
		return
	}
	if _, ok := d.backlog.use(id); !ok {
		d.index.use(id)
	}
}

// Lagging reports whether blocks come faster than a working disk takes them.
// Whoever can wait should, so that none is dropped. A disk that is full, failing
// or hung does not lag.
func (d *Disk) Lagging() bool { return d.backlog.lagging() }

// Put queues a block for writing, or drops it if the disk does not keep up.
func (d *Disk) Put(b block.Block) {
	if id := idOf(b.Key()); !d.index.has(id) {
		d.backlog.add(id, b)
	}
}

// Stats returns the counters and the size.
func (d *Disk) Stats() Stats {
	size, _ := d.index.size()
	return Stats{Hits: d.hits.Load(), Misses: d.misses.Load(), Bytes: size, Capacity: d.capacity}
}

// Close writes what is queued and unlocks the folder. Afterwards the cache is
// empty and stays so. The error says that the last writes were lost.
func (d *Disk) Close() error { return d.close() }

func (d *Disk) shutDown() error {
	d.backlog.close()
	close(d.stop)
	<-d.stopped
	defer d.writer.detach()
	return d.flush()
}

func (d *Disk) run() {
	defer close(d.stopped)
	ticker := time.NewTicker(markInterval)
	defer ticker.Stop()
	always := make(chan struct{})
	close(always)
	for ready := d.backlog.ready; ; {
		select {
		case <-d.stop:
			return
		case <-ticker.C:
			if err := d.writer.saveMarks(); err != nil {
				d.failures.Warn("cannot write to the disk cache", "error", err)
			}
		case task := <-d.tasks:
			task()
			ready = always
		case <-ready:
			if ready = d.backlog.ready; d.holding() {
				continue
			}
			if ids := d.backlog.take(); len(ids) > 0 {
				_ = d.write(ids) // logged, and nobody waits for it
				ready = always
			}
		}
	}
}

// write moves blocks from the backlog to the disk or the heir, or during a pause
// to nowhere.
func (d *Disk) write(ids []blockID) (err error) {
	if d.released {
		for _, id := range ids {
			b, _ := d.backlog.find(id)
			_ = d.heir(b) // it may have exited
		}
	} else if !time.Now().Before(d.pausedUntil) {
		if err = d.store(ids); outOfSpace(err) {
			err = errors.Join(err, d.writer.shed())
		}
		if err != nil {
			d.pause(err)
		}
	}
	for _, id := range ids {
		if used := d.backlog.release(id); used {
			d.index.use(id)
		}
	}
	return err
}

func (d *Disk) store(ids []blockID) error {
	if err := d.writer.attach(); err != nil {
		return err
	}
	for _, id := range ids {
		b, _ := d.backlog.find(id)
		if err := d.writer.store(id, b.Data()); err != nil {
			return err
		}
	}
	return d.writer.flush()
}

func (d *Disk) pause(err error) {
	d.pausedUntil = time.Now().Add(writePause)
	d.failures.Warn("cannot write to the disk cache", "error", err)
}
