package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
)

const (
	// redialPause is how long the callers of a link share one failure to connect.
	redialPause = 250 * time.Millisecond
	// closeTimeout is how long the broker has to answer a goodbye.
	closeTimeout = 2 * time.Second
	maxIdle      = 8
	// maxBody is the most that a broker's max_message_size can be.
	maxBody = 512 << 20
)

var errClosed = errors.New("the connection to RabbitMQ is closed")

// link is one connection, made when it is needed and again after it breaks.
// The client's own recovery is off: after it, an old tag acks a different message.
type link struct {
	vhost     *vhost
	dialer    *dialer
	role      string
	confirms  bool
	heartbeat time.Duration
	frameMax  atomic.Int64 // as agreed with the broker
	alarm     alarm
	brake     wire.Brake

	dialing  sync.Mutex // guards the three below, and is held while connecting
	session  session
	failure  error
	failedAt time.Time

	mu     sync.Mutex
	idle   []*channel
	closed bool
	calls  sync.WaitGroup

	checking sync.Mutex // is held by [link.dropIfStuck]

	borrowers chan struct{} // if it is not nil, it has a token for each caller that waits for an answer
}

// maxBorrowers keeps the questions about a thousand queues, all asked at once, far below the broker's channel_max.
const maxBorrowers = 128

// channel is a channel that one caller uses at a time.
type channel struct {
	*amqp.Channel
	conn    *amqp.Connection
	closes  chan *amqp.Error
	returns chan amqp.Return // of a channel that publishes
}

// runs reports whether the broker's version starts with a prefix.
func (ch *channel) runs(prefix string) bool {
	version, _ := ch.conn.Properties["version"].(string)
	return strings.HasPrefix(version, prefix)
}

// cause returns why a channel that has closed did so.
func (ch *channel) cause() error { return closedBy(<-ch.closes) }

func closedBy(reason *amqp.Error) error {
	if reason == nil {
		return errClosed
	}
	return reason
}

// whyCancelled returns why the deliveries of one of the channel's consumers have ended.
func (ch *channel) whyCancelled() error {
	if ch.IsClosed() {
		return ch.cause()
	}
	return errCancelled
}

// answerFor follows a call that wanted no answer, and returned err, with a basic.qos. If the broker has refused the call,
// it has closed the channel before that is answered.
func (ch *channel) answerFor(err error, prefetch int) error {
	if err == nil {
		err = ch.Qos(prefetch, 0, false)
	}
	if errors.Is(err, amqp.ErrClosed) {
		return ch.cause()
	}
	return err
}

func (l *link) connection() (*amqp.Connection, error) {
	l.dialing.Lock()
	defer l.dialing.Unlock()
	switch {
	case l.vhost.ctx.Err() != nil:
		return nil, errClosed
	case l.session.conn != nil && !l.session.conn.IsClosed():
		return l.session.conn, nil
	case time.Since(l.failedAt) < redialPause:
		return nil, l.failure
	}
	s, err := l.dialer.login(l.vhost.ctx, l.vhost.names.prefix+" "+l.role, l.heartbeat, &l.brake)
	if err != nil {
		l.failure, l.failedAt = err, time.Now()
		return nil, err
	}
	if l.frameMax.Store(int64(s.conn.Config.FrameSize)); l == l.vhost.consuming {
		// The client allocates a body at once only up to this size, and grows a larger one in steps, which
		// takes several times its memory. Otherwise the size only cuts up what is published, and this link publishes nothing.
		s.conn.Config.FrameSize = maxBody
	}
	l.session = s
	l.alarm.follow(s.conn, &l.vhost.workers)
	if s.token.text != "" {
		l.vhost.workers.Go(func() { l.keepRenewed(s) })
	}
	return s.conn, nil
}

// open returns a new channel for the caller to close, after setUp has run on it, if there is one.
// If ctx ends first, the channel is closed as soon as the broker has answered, with any consumer on it.
func (l *link) open(ctx context.Context, setUp func(*channel) error) (*channel, error) {
	opened := make(chan *channel, 1)
	ch, err := await(ctx, l, func() (*channel, error) {
		ch, err := l.newChannel()
		if err == nil && setUp != nil {
			err = setUp(ch)
		}
		opened <- ch
		return ch, err
	})
	if err == nil {
		return ch, nil
	}
	_ = l.run(ctx, func() error {
		if ch := <-opened; ch != nil {
			return ch.Close()
		}
		return nil
	})
	return nil, err
}

func (l *link) newChannel() (*channel, error) {
	conn, err := l.connection()
	if err != nil {
		return nil, err
	}
	opened, err := conn.Channel()
	if err != nil {
		return nil, fmt.Errorf("opening a channel: %w", err)
	}
	ch := &channel{Channel: opened, conn: conn, closes: opened.NotifyClose(make(chan *amqp.Error, 1))}
	if l.confirms {
		ch.returns = ch.NotifyReturn(make(chan amqp.Return, maxUnconfirmed))
		if err := ch.Confirm(false); err != nil {
			return nil, fmt.Errorf("asking for confirms: %w", err)
		}
	}
	return ch, nil
}

func (l *link) borrow() (*channel, error) {
	l.mu.Lock()
	for len(l.idle) > 0 {
		ch := l.idle[len(l.idle)-1]
		l.idle = l.idle[:len(l.idle)-1]
		if !ch.IsClosed() && !ch.conn.IsClosed() {
			l.mu.Unlock()
			return ch, nil
		}
	}
	l.mu.Unlock()
	return l.newChannel()
}

func (l *link) putBack(ch *channel) {
	l.mu.Lock()
	keep := len(l.idle) < maxIdle && !ch.IsClosed()
	if keep {
		l.idle = append(l.idle, ch)
	}
	l.mu.Unlock()
	if !keep {
		_ = ch.Close()
	}
}

// do lends a channel to each step in order, until one fails.
func (l *link) do(ctx context.Context, steps ...func(*channel) error) (err error) {
	for _, step := range steps {
		if _, err = ask(ctx, l, func(ch *channel) (struct{}, error) { return struct{}{}, step(ch) }); err != nil {
			break
		}
	}
	return err
}

// ask lends use a channel, and returns its result.
func ask[T any](ctx context.Context, l *link, use func(*channel) (T, error)) (none T, _ error) {
	if l.borrowers != nil {
		select {
		case l.borrowers <- struct{}{}:
			// A call that is left behind gives its token back, or one queue that never answers would take them all.
			defer func() { <-l.borrowers }()
		case <-ctx.Done():
			return none, l.gaveUp(ctx)
		}
	}
	return await(ctx, l, func() (result T, err error) {
		ch, err := l.borrow()
		if err != nil {
			return result, err
		}
		defer l.putBack(ch)
		return use(ch)
	})
}

// run is await for a call that has no result.
func (l *link) run(ctx context.Context, call func() error) error {
	_, err := await(ctx, l, func() (struct{}, error) { return struct{}{}, call() })
	return err
}

// await returns when call does or ctx ends, as the client's calls take no
// context. A call that is left behind ends with the link at the latest.
func await[T any](ctx context.Context, l *link, call func() (T, error)) (T, error) {
	var none, result T
	var err error
	done := make(chan struct{})
	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		return none, errClosed
	}
	l.calls.Go(func() {
		defer close(done)
		if l == l.vhost.control {
			defer time.AfterFunc(slowCall, l.dropIfStuck).Stop()
		}
		result, err = call()
	})
	l.mu.Unlock()
	select {
	case <-done:
		return result, err
	case <-ctx.Done():
		return none, l.gaveUp(ctx)
	}
}

func (l *link) gaveUp(ctx context.Context) error {
	return l.alarm.explain(fmt.Errorf("waiting for RabbitMQ: %w", context.Cause(ctx)))
}

// close closes the connection and waits for the calls on it. The vhost's context has ended by then, so no dial follows.
func (l *link) close() {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.dialing.Lock()
	s := l.session
	l.dialing.Unlock()
	if s.conn != nil {
		s.hangUp()
	}
	l.calls.Wait()
}

// refusal returns what the broker said, if err is its closing a channel with code.
func refusal(err error, code int) (string, bool) {
	if e, ok := errors.AsType[*amqp.Error](err); ok && e.Code == code && !refusesToken(e) {
		return e.Reason, true
	}
	return "", false
}

func refusedWith(err error, code int) bool {
	_, refused := refusal(err, code)
	return refused
}

// wrap says what was being done when err happened. It returns nil for nil.
func wrap(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), err)
}

// ignore returns err, unless that is the expected one.
func ignore(err, expected error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}
