package relay

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/wait"
)

const (
	// An app has stallTimeout, the broker's own default, to take each chunk.
	stallTimeout = 30 * time.Second
	chunk        = 256 << 10
	// quietLimit is half of the shortest heartbeat that can be agreed.
	quietLimit = 500 * time.Millisecond
)

var errStalled = fmt.Errorf("the app has not read its connection for %s", stallTimeout)

// outbox holds whole frames for one side, and is under the session's mutex. Its
// writer takes all that has gathered, so frames go out in batches.
type outbox struct {
	pending  []byte
	finished bool // it takes no more
	filled   wait.Signal
	lastSent time.Time
}

func (o *outbox) add(frames []byte) {
	if !o.finished {
		o.pending = append(o.pending, frames...)
	}
}

// build adds the frames that encode appends.
func (o *outbox) build(encode func(dst []byte) []byte) {
	if !o.finished {
		o.pending = encode(o.pending)
	}
}

func (o *outbox) full() bool { return len(o.pending) > maxOutput && !o.finished }
func (o *outbox) finish()    { o.finished = true }

func (o *outbox) wake() {
	if len(o.pending) > 0 || o.finished {
		o.filled.Wake()
	}
}

// keepAlive stands in for frames that the relay kept to itself. Their sender
// takes them for signs of life, and sends no heartbeat.
func (o *outbox) keepAlive() {
	if len(o.pending) == 0 && time.Since(o.lastSent) > quietLimit {
		o.add([]byte(wire.Heartbeat))
	}
}

// drain writes an outbox's frames until it is finished and empty, or a write fails.
func (s *session) drain(o *outbox, write func([]byte) error) error {
	var batch []byte
	for range o.filled {
		if cap(batch) > 2*maxOutput {
			batch = nil
		}
		s.mu.Lock()
		batch, o.pending, o.lastSent = o.pending, batch[:0], time.Now()
		finished := o.finished
		s.room.Broadcast()
		s.mu.Unlock()
		if err := write(batch); err != nil || finished {
			return err
		}
	}
	return nil
}

func (s *session) writeApp() {
	err := s.drain(&s.toApp, func(batch []byte) error {
		for part := range slices.Chunk(batch, chunk) {
			_ = s.app.SetWriteDeadline(time.Now().Add(stallTimeout))
			if _, err := s.app.Write(part); err != nil {
				return err
			}
		}
		return nil
	})
	s.locked(func() {
		s.toApp.finish()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			s.dropApp(errStalled)
		} else if !s.appGone {
			// The reader ends the app's side, after the acks that it has still to read.
			s.giveUp.set(s, partingTimeout, s.disconnect)
		}
	})
	closeWrite(s.app)
	_ = s.app.SetReadDeadline(time.Now().Add(lingerTimeout))
}

// writeBroker has no deadline: a broker that is short of memory stops reading
// for as long as it must. If a write fails, so will the reading.
func (s *session) writeBroker() {
	defer s.broker.Close()
	_ = s.drain(&s.toBroker, func(batch []byte) (err error) {
		if len(batch) > 0 {
			_, err = s.broker.Write(batch)
		}
		return err
	})
	s.locked(s.toBroker.finish)
	<-s.life.Done()
}
