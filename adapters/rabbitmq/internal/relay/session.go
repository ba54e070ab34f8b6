package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/antidote-mq/antidote/adapters/internal/outbox"
	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/wait"
)

// Limits on what a session buffers. At one of them, it stops reading the side
// that fills the buffer.
const (
	// maxBacklog is for the app's frames that wait for a busy channel.
	maxBacklog = 1 << 20
	// maxUnoffered is for deliveries that the app has not been given yet.
	maxUnoffered = 32 << 20
	// maxLoginFrame holds until a frame size is agreed.
	maxLoginFrame = 128 << 10
)

// quietLimit is half of the shortest heartbeat that can be agreed.
const quietLimit = 500 * time.Millisecond

// session is one app's connection, with its connection to the broker.
type session struct {
	*Listener
	app             net.Conn
	broker          *brokerConn
	brokerFrames    *wire.Reader
	toApp, toBroker *outbox.Outbox // frames are added under the mutex, and flushed as it is released
	answered        atomic.Bool    // the relay itself has answered the app
	workers         sync.WaitGroup
	mail            mailbox
	lifetime        context.Context // ends when the broker's connection has

	mu           sync.Mutex
	room         sync.Cond // backlog or undecided may have shrunk
	frameMax     int
	pika         bool                        // the app uses that client
	hearsCancels bool                        // its client takes a basic.cancel
	guarding     bool                        // false: every frame passes as it is
	observed     map[uint16]*observedChannel // nil unless observing
	channels     map[uint16]*channel
	scheduled    []*channel         // the channels to advance
	unguardable  *queueCache[error] // why queues that this app declared cannot be guarded
	inspected    *queueCache[error] // what is known of the queues that it may read with no acks
	otherVhost   *otherVhost        // nil in the sidecar's own
	backlog      int                // bytes of the app's frames that wait for their channel
	undecided    int                // bytes of deliveries that wait for their guard
	checks       accessChecks
	retries      ownRetries
	closeState
}

func newSession(l *Listener, app net.Conn) *session {
	s := &session{
		Listener: l, app: app, frameMax: maxLoginFrame, toApp: outbox.New(true), toBroker: outbox.New(true),
		channels: map[uint16]*channel{}, unguardable: newQueueCache[error](), inspected: newQueueCache[error](),
	}
	s.room.L, s.mail.arrived = &s.mu, wait.NewSignal()
	return s
}

// run returns when the broker's connection has ended, and all else has stopped.
func (s *session) run(ctx context.Context) error {
	var endLifetime context.CancelFunc
	s.lifetime, endLifetime = context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, func() { s.locked(s.shutDown) })()
	s.workers.Go(s.writeApp)
	s.workers.Go(s.writeBroker)
	s.workers.Go(s.awaitMail)
	s.workers.Go(func() {
		err := s.readApp()
		s.locked(func() { s.appFailed(err) })
		_, _ = io.Copy(io.Discard, s.app)
	})

	err := s.readBroker()
	s.locked(func() { s.brokerEnded(err) })
	endLifetime()
	s.workers.Wait()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeTimer.stop()
	s.retries.timeout.stop()
	return s.cause
}

// lock takes the mutex. Until unlock, its holder is the one to read the mail.
func (s *session) lock() {
	s.mu.Lock()
	s.readMail()
}

// unlock reads the mail, advances the scheduled channels and flushes the outboxes, and then releases the mutex.
func (s *session) unlock() {
	for s.catchUp(); !s.mail.release(); {
		s.catchUp()
	}
	s.closeIfReady()
	s.toApp.Flush()
	s.toBroker.Flush()
	s.room.Broadcast()
	s.mu.Unlock()
}

func (s *session) catchUp() {
	s.readMail()
	for i := 0; i < len(s.scheduled); i++ {
		c := s.scheduled[i]
		c.scheduled = false
		c.advance()
	}
	clear(s.scheduled)
	s.scheduled = s.scheduled[:0]
}

func (s *session) locked(change func()) {
	s.lock()
	defer s.unlock()
	change()
}

// readBatch passes the frames that have come to take, under one hold of the mutex. It first
// waits while the session's own buffers are full, or the outbox that the frames are bound for.
func (s *session) readBatch(frames *wire.Reader, limit func() int, take func(wire.Frame), to *outbox.Outbox, full func() bool) error {
	s.mu.Lock()
	for full() && !s.brokerGone {
		s.room.Wait()
	}
	size, brokerGone := limit(), s.brokerGone
	s.mu.Unlock()
	if brokerGone {
		return net.ErrClosed
	}
	to.AwaitRoom()
	frame, err := frames.Next(size)
	if err != nil {
		return err
	}
	s.lock()
	defer s.unlock()
	take(frame)
	for err == nil && frames.Ready() {
		if frame, err = frames.Next(limit()); err == nil {
			take(frame)
		}
	}
	s.catchUp()
	if s.broker.hasHeartbeats() {
		// The relay may have kept these frames to itself, yet their sender counts them as heartbeats.
		to.AddIfIdle(quietLimit, wire.Heartbeat)
	}
	return err
}

// readApp waits for the app to read only when the relay has answered it. Were it
// to wait behind deliveries, an app that reads and writes on one thread would hang.
func (s *session) readApp() (err error) {
	// RabbitMQ forgives clients that take the agreed size for that of the payload.
	limit := func() int { return s.frameMax + wire.Overhead }
	for frames := wire.NewReader(s.app); err == nil; {
		if s.answered.Swap(false) {
			s.toApp.AwaitRoom()
		}
		err = s.readBatch(frames, limit, s.fromApp, s.toBroker, func() bool { return s.backlog > maxBacklog })
	}
	return err
}

func (s *session) readBroker() (err error) {
	full := func() bool { return s.undecided > maxUnoffered && !s.closing }
	for err == nil {
		err = s.readBatch(s.brokerFrames, func() int { return wire.MaxFrame }, s.fromBroker, s.toApp, full)
	}
	return err
}

func (s *session) writeApp() {
	err := s.toApp.Run(s.app, outbox.StallTimeout)
	s.locked(func() {
		if errors.Is(err, os.ErrDeadlineExceeded) {
			s.dropApp(fmt.Errorf("the app has not read its connection for %s", outbox.StallTimeout))
		} else if !s.appGone {
			// The reader ends the app's side, after the acks that it has still to read.
			s.closeTimer.set(s, closingTimeout, s.disconnect)
		}
	})
	outbox.CloseWrite(s.app, lingerTimeout)
}

// writeBroker has no deadline: a broker that is short of memory stops reading
// for as long as it must. If a write fails, so will the reading.
func (s *session) writeBroker() {
	defer s.broker.Close()
	_ = s.toBroker.Run(s.broker, 0)
	<-s.lifetime.Done()
}

func (s *session) fromApp(f wire.Frame) {
	switch c := s.channels[f.Channel()]; {
	case s.appGone:
	case f.Channel() == 0:
		s.connectionFromApp(f)
	case s.closing:
	case c != nil && (c.busy() || len(c.backlog) > 0):
		c.postpone(f)
	default:
		s.route(f)
	}
}

// route takes an app's frame that no longer has to wait.
func (s *session) route(f wire.Frame) {
	c := s.channels[f.Channel()]
	if c != nil && !c.dead.Load() {
		c.fromApp(f)
		return
	}
	if s.otherVhost != nil && !s.otherVhost.fromApp(f) {
		return
	}
	s.toBroker.Add(f)
	switch method, _ := f.Method(); {
	case s.observed[f.Channel()] != nil:
		s.observed[f.Channel()].fromApp(f)
	case method == wire.ChannelOpen && s.guarding:
		s.channels[f.Channel()] = openChannel(s, f.Channel())
	case method == wire.ChannelCloseOk:
		delete(s.channels, f.Channel())
	}
}

func (s *session) fromBroker(f wire.Frame) {
	if f.Channel() == 0 {
		s.connectionFromBroker(f)
	} else if spare := s.checks.spare; spare != nil && spare.number == f.Channel() {
		s.spareFromBroker(f)
	} else if c := s.channels[f.Channel()]; c != nil {
		c.fromBroker(f)
	} else {
		s.toApp.Add(f)
		if s.observed != nil {
			s.observeBroker(f)
		} else if s.otherVhost != nil {
			s.otherVhost.fromBroker(f)
		}
	}
}

// sessionTimer runs a function under the session's mutex, unless it is set again or
// stopped first. It is itself under that mutex.
type sessionTimer struct{ timer *time.Timer }

func (a *sessionTimer) set(s *session, after time.Duration, fire func()) {
	a.stop()
	var timer *time.Timer
	timer = time.AfterFunc(after, func() {
		s.locked(func() {
			if a.timer == timer {
				a.timer = nil
				fire()
			}
		})
	})
	a.timer = timer
}

func (a *sessionTimer) stop() {
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
	}
}

func (a *sessionTimer) isSet() bool { return a.timer != nil }
