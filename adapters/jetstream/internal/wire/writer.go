package wire

import (
	"net"
	"sync"
	"time"
)

const (
	// keptSize is the largest buffer that is kept for its next use.
	keptSize = 4 << 20
	// highWater is the backlog at which AwaitRoom blocks.
	highWater = 1 << 20
	// A peer is given up on when it takes none of chunkSize for stallTimeout.
	chunkSize    = 256 << 10
	stallTimeout = 30 * time.Second
)

// Writer joins whole frames from many goroutines into few writes. Adding a frame
// never blocks, so whoever has a stream of them calls AwaitRoom in between.
type Writer struct {
	conn net.Conn

	mu         sync.Mutex
	work, room sync.Cond
	backlog    []byte
	closed     bool
}

// NewWriter returns a writer that sends nothing until Run is called.
func NewWriter(conn net.Conn) *Writer {
	w := &Writer{conn: conn}
	w.work.L, w.room.L = &w.mu, &w.mu
	return w
}

// Add queues a copy of frame. After Close it does nothing.
func (w *Writer) Add(frame []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed {
		w.backlog = append(w.backlog, frame...)
		w.work.Signal()
	}
}

// AddMsg is Add for [AppendMsg]. It reports false after Close.
func (w *Writer) AddMsg(subject, sid string, reply, header, body []byte) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed {
		w.backlog = AppendMsg(w.backlog, subject, sid, reply, header, body)
		w.work.Signal()
	}
	return !w.closed
}

// AwaitRoom blocks while the peer is far behind.
func (w *Writer) AwaitRoom() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.backlog) > highWater && !w.closed {
		w.room.Wait()
	}
}

// Close makes Run return once it has sent what is queued.
func (w *Writer) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	w.work.Signal()
	w.room.Broadcast()
}

// Run sends until Close, or until a write fails.
func (w *Writer) Run() error {
	defer w.Close()
	var batch []byte
	for {
		if batch = w.swap(batch); len(batch) == 0 {
			return nil
		}
		for rest := batch; len(rest) > 0; {
			_ = w.conn.SetWriteDeadline(time.Now().Add(stallTimeout))
			n, err := w.conn.Write(rest[:min(len(rest), chunkSize)])
			if err != nil {
				return err
			}
			rest = rest[n:]
		}
	}
}

// swap waits for a backlog, and takes it in exchange for a spent one.
func (w *Writer) swap(spent []byte) []byte {
	if cap(spent) > keptSize {
		spent = nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.backlog) == 0 && !w.closed {
		w.work.Wait()
	}
	batch := w.backlog
	w.backlog = spent[:0]
	w.room.Broadcast()
	return batch
}
