package testbed

import (
	"bytes"
	"log/slog"
	"strings"
	"sync"
)

// A Log keeps what is logged, for a test to read meanwhile.
type Log struct {
	mu   sync.Mutex
	text bytes.Buffer
}

// Logger returns a logger that writes text to l.
func (l *Log) Logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Lines returns how many lines have been logged.
func (l *Log) Lines() int { return strings.Count(l.String(), "\n") }
