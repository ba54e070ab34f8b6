package terminal

import (
	"context"
	"io"
	"os"
	"sync"
)

// Spool keeps a slow reader, such as a pager, from slowing the writer. What has
// not been read waits in a temporary file that has no name. Where there is no
// room for that, Write waits for the reader.
type Spool struct {
	to   io.Writer
	file *os.File // or nil
	done chan struct{}

	mu            sync.Mutex
	changed       sync.Cond
	read, written int64
	closed        bool
	err           error // of the reader's end
}

// NewSpool returns a spool for one goroutine to write to, and then close.
func NewSpool(to io.Writer) *Spool {
	s := &Spool{to: to, done: make(chan struct{})}
	s.changed.L = &s.mu
	if file, err := os.CreateTemp("", "antidote-"); err == nil {
		_ = os.Remove(file.Name())
		s.file = file
	}
	go s.drain()
	return s
}

func (s *Spool) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.read == s.written {
		s.read, s.written = 0, 0
	}
	if s.err == nil && s.file != nil {
		if _, err := s.file.WriteAt(p, s.written); err == nil {
			s.written += int64(len(p))
			s.changed.Broadcast()
			return len(p), nil
		}
	}
	for s.err == nil && s.read < s.written {
		s.changed.Wait()
	}
	if s.err != nil {
		return 0, s.err
	}
	return s.to.Write(p)
}

func (s *Spool) drain() {
	defer close(s.done)
	defer s.file.Close()
	buffer := make([]byte, 64<<10)
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.err == nil && (!s.closed || s.read < s.written) {
		if s.read == s.written {
			s.changed.Wait()
			continue
		}
		unread := io.NewSectionReader(s.file, s.read, s.written-s.read)
		s.mu.Unlock()
		// The wrapper keeps a file from copying with a new buffer each time.
		n, err := io.CopyBuffer(struct{ io.Writer }{s.to}, unread, buffer)
		s.mu.Lock()
		s.read, s.err = s.read+n, err
		s.changed.Broadcast()
	}
}

// Close waits until all has been read, or ctx ends.
func (s *Spool) Close(ctx context.Context) error {
	s.mu.Lock()
	s.closed = true
	s.changed.Broadcast()
	s.mu.Unlock()
	select {
	case <-s.done:
		return s.err
	case <-ctx.Done():
		return ctx.Err()
	}
}
