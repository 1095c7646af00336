package upstream

import (
	"context"

	"github.com/ipfs/go-cid"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/store"
	"github.com/sluice-gateway/sluice/internal/store/file"
)

// A FileStore serves blocks from local files, and never writes to them.
type FileStore struct{ files *store.Store }

// OpenFile opens a CAR of version 1 or 2, a folder with *.car files at any
// depth, a Kubo repository, or the flatfs folder of blocks in one. CARs are
// indexed now, and their changes are followed until Close. A bad one in a folder
// is skipped, which Check reports. A repository may be in use.
func OpenFile(path string) (*FileStore, error) {
	files, err := file.Open(path, store.Options{})
	if err != nil {
		return nil, err
	}
	return &FileStore{files}, nil
}

// Check makes sure that this process may read the files. Its error names them.
func (s *FileStore) Check(ctx context.Context) error {
	_, err := s.files.Check(ctx)
	return err
}

// Get implements Store.
func (s *FileStore) Get(ctx context.Context, c cid.Cid) (block.Block, error) {
	return s.files.Get(ctx, c)
}

// Stat implements Store.
func (s *FileStore) Stat(ctx context.Context, c cid.Cid) error { return s.files.Stat(ctx, c) }

// Close makes later calls fail.
func (s *FileStore) Close() error { return s.files.Close() }
