package jetstream

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/adapters/jetstream/internal/wire"
)

const (
	// silenceGrace is how long after a pull's expiry the server's word on it may come.
	silenceGrace = 3 * time.Second
	// setAsideFor is how long a message that cannot be decoded waits before a
	// replica, perhaps of a newer version, is handed it again.
	setAsideFor = time.Minute
	// reopenAfter is that wait for a message whose parts could not be read.
	reopenAfter = time.Second
)

var errSilence = errors.New("the server does not answer pulls")

// inbox is the subscription on which a feed's pulls are answered. A pull cannot
// be changed or cancelled, but it ends with its inbox.
type inbox struct {
	conn    *connection
	subject string
	sub     *nats.Subscription
	drained chan struct{}

	// Under the source's mutex.
	asked  int       // messages that open pulls may still bring
	expiry time.Time // of the last of those pulls
	ended  bool      // it takes no more pulls
	cause  error
}

func (f *feed) openInbox(ctx context.Context, conn *connection) (*inbox, error) {
	in := &inbox{conn: conn, subject: conn.newInbox(), drained: make(chan struct{})}
	var err error
	in.sub, err = conn.Subscribe(in.subject, func(m *nats.Msg) {
		// Headers cannot tell data from a status: a producer may send an empty message with a Status header.
		if r, isData := wire.ParseReceipt(m.Reply); isData {
			f.receive(ctx, in, &delivery{feed: f, raw: m, receipt: r, ackSubject: m.Reply})
		} else {
			f.source.update(func() { f.noteStatus(in, m) })
		}
	})
	if err == nil {
		in.sub.SetClosedHandler(func(string) { close(in.drained) })
		// The window is the limit; past its own, the client would drop messages.
		err = in.sub.SetPendingLimits(-1, -1)
	}
	if err != nil {
		return nil, fmt.Errorf("subscribing for %s: %w", f.name, err)
	}
	f.source.update(func() {
		f.inbox = in
		if !pullRefused(f.trouble) {
			f.setTrouble(nil)
		}
	})
	return in, nil
}

// endInbox has the feed close in, and report cause unless it is nil.
func (f *feed) endInbox(in *inbox, cause error) {
	if !in.ended {
		in.ended, in.cause = true, cause
		f.wake.Wake()
	}
}

func (f *feed) checkInbox(in *inbox) (ended bool, cause error) {
	f.source.mu.Lock()
	if in.asked > 0 && time.Since(in.expiry) > silenceGrace {
		f.endInbox(in, errSilence)
	}
	ended, cause = in.ended, in.cause
	f.source.mu.Unlock()
	if cause != nil {
		cause = fmt.Errorf("pulling from %s: %w", f.name, in.conn.explain(cause))
	}
	return ended, cause
}

// closeInbox ends the pulls. It first takes in the messages that are already on their way, which would otherwise wait
// out the ack wait.
func (f *feed) closeInbox(in *inbox) {
	f.source.update(func() { in.ended = true })
	if in.sub.Drain() == nil {
		select {
		case <-in.drained:
		case <-time.After(closeTimeout):
		}
	}
	f.source.update(func() {
		f.inbox = nil
		f.noteBacklog(0)
	})
}

func (f *feed) noteStatus(in *inbox, m *nats.Msg) {
	s := statusOf(m)
	unfilled, err := strconv.Atoi(m.Header.Get("Nats-Pending-Messages"))
	switch {
	case s.code == "":
		// Not from the server: anyone may publish to an inbox.
	case s.code != statusExpired:
		if s.description == "Consumer Deleted" {
			f.conn = nil
		}
		f.endInbox(in, s)
	case err != nil:
		f.endInbox(in, nil)
	default:
		in.asked = max(in.asked-unfilled, 0)
		f.noteBacklog(0)
		f.setTrouble(nil)
	}
}

// refusal reports whether the server objects to the pull itself.
func (s status) refusal() bool {
	return s.code == statusBadRequest || strings.HasPrefix(s.description, "Exceeded")
}

// receive decodes a message and queues it for the sink. It runs on the inbox's goroutine, so messages keep their order.
func (f *feed) receive(ctx context.Context, in *inbox, d *delivery) {
	s := f.source
	if !f.hold(in, d) {
		s.wake.Wake()
		return
	}
	var err error
	if f.copies != nil {
		d.payload, d.parts, err = in.conn.payloadOf(ctx, *f.copies, d.raw)
	}
	if err == nil && f.open != nil {
		err = f.open(ctx, in.conn, d)
	}
	switch {
	case ctx.Err() != nil:
		// Close gives it back.
	case err == nil:
		s.update(func() { s.waiting = append(s.waiting, d) })
	default:
		wait := reopenAfter
		if undecodable(err) {
			wait = setAsideFor
		}
		s.queue.log.Warn("cannot read a stored message; it stays in its stream", zap.String("stream", f.name.stream),
			zap.Uint64("stream_sequence", d.receipt.Sequence), zap.Duration("next_try", wait), zap.Error(err))
		f.settle(d, wordNakFor(wait), nil)
	}
}

// hold records an arrival. It reports false for a message that the feed holds
// already, or that comes after its inbox was given up on.
func (f *feed) hold(in *inbox, d *delivery) bool {
	s := f.source
	s.mu.Lock()
	defer s.mu.Unlock()
	if f.inbox != in {
		return false
	}
	in.asked = max(in.asked-1, 0)
	f.noteMessage(d.receipt, d.raw.Size())
	f.setTrouble(nil)
	if earlier := f.held[d.receipt.Sequence]; earlier != nil {
		if earlier.receipt.Stored == d.receipt.Stored {
			earlier.ackSubject = d.ackSubject
			return false
		}
		// Another message has its sequence, so the stream was made anew.
		f.dropHeld()
	}
	d.alive.Store(true)
	f.held[d.receipt.Sequence] = d
	if d.tracked = f.rescuer != nil && f.config.MaxDeliver > 0; d.tracked {
		f.rescuer.acks.noteHeld(d.receipt.Sequence, true)
	}
	return true
}
