// Package relay is the AMQP listener. Each of an app's connections has one to
// the broker, with the app's own login and channel numbers. Frames pass as
// bytes, but for deliveries and what settles or steers them: a guarded
// consumer's deliveries go to its guard, and the guard's offers go to the app
// under delivery tags of the relay's own. It publishes nothing and decides nothing,
// though it watches publishes for error texts and for the app's own retries.
//
// All of a connection's state is under the session's mutex, which is held while
// calling a guard. A guard calls back with its own lock held, so those calls
// only post to the session's mailbox. The order of locks is session, guard, mailbox.
// An outbox has a lock of its own, under which nothing else is taken.
package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/antidote-mq/antidote/adapters/internal/outbox"
	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/content"
	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/watchdog"
	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/door"
)

const (
	// loginTimeout is the broker's own default for a handshake.
	loginTimeout = 10 * time.Second
	// greetingTimeout is how long one node has to answer the protocol header.
	greetingTimeout = 5 * time.Second
	// lingerTimeout is how long input is discarded after the last frame is sent.
	lingerTimeout = time.Second
	// oldProtocolHeader is how some clients still ask for 0-9-1.
	oldProtocolHeader = "AMQP\x01\x01\x00\x09"
)

var errSlowLogin = fmt.Errorf("the app did not log in within %s", loginTimeout)

// Upstream is the broker behind the listener.
type Upstream struct {
	Vhost string // the one whose queues are guarded
	// Dial calls greet with a connection to one node after another, until it returns nil.
	Dial func(ctx context.Context, greet func(net.Conn) error) error
	// CheckName says why a queue's name rules out guarding it.
	CheckName func(queue string) error
	// Inspect asks the broker whether a queue's kind rules that out. It creates and keeps nothing.
	Inspect func(ctx context.Context, queue string) error
	// Unread is the quick count of a queue's messages that an app would get from the broker.
	Unread func(ctx context.Context, queue string) (int, error)
	// Received is shown each delivery before anything reads it. It does no I/O.
	Received func(queue string, c *content.Content)
	// Watchdog watches guarded consumers.
	Watchdog *watchdog.Watchdog
	// SingleActive reports, with no I/O, whether a guarded queue has a single active consumer.
	SingleActive func(queue string) bool
	Count        func(ctx context.Context, queue string) (watchdog.Counts, error)
	// OnDeletion calls then, on a goroutine of its own, when a guarded queue is next found missing.
	OnDeletion func(queue string, then func()) (stop func())
}

// Listener implements [door.Listener].
type Listener struct {
	host     door.Host
	upstream Upstream
	// noSpareChannel is set once the broker has refused a channel for an access check.
	noSpareChannel atomic.Bool
	census         census
}

// New returns a listener, which holds nothing open itself.
func New(h door.Host, u Upstream) *Listener {
	return &Listener{host: h, upstream: u, census: census{byQueue: map[string]uint32{}}}
}

// Relay implements [door.Listener].
func (l *Listener) Relay(ctx context.Context, app net.Conn) error {
	defer app.Close()
	s := newSession(l, app)
	stop := context.AfterFunc(ctx, func() { _ = app.Close() })
	err := s.greet(ctx)
	stop()
	switch {
	case err == nil:
		return s.run(ctx)
	case errors.Is(err, errNothingSent) || ctx.Err() != nil:
		return nil
	default:
		return err
	}
}

// errNothingSent is how a port check ends, which is not worth logging.
var errNothingSent = errors.New("the client hung up without a word")

// greet reads the app's protocol header, and finds a node that answers it.
func (s *session) greet(ctx context.Context) error {
	_ = s.app.SetReadDeadline(time.Now().Add(loginTimeout))
	header := make([]byte, len(wire.ProtocolHeader))
	n, err := io.ReadFull(s.app, header)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errSlowLogin
	case n == 0:
		return errNothingSent
	case string(header) != wire.ProtocolHeader && string(header) != oldProtocolHeader:
		// The protocol's own refusal is to answer with the header that is wanted.
		_ = s.app.SetDeadline(time.Now().Add(lingerTimeout))
		_, _ = io.WriteString(s.app, wire.ProtocolHeader)
		outbox.CloseWrite(s.app, lingerTimeout)
		_, _ = io.Copy(io.Discard, s.app)
		return fmt.Errorf("the client speaks %s; want AMQP 0-9-1 without TLS", protocolOf(string(header)))
	}
	err = s.upstream.Dial(ctx, func(conn net.Conn) error { return s.greetNode(ctx, conn, header) })
	_ = s.app.SetReadDeadline(time.Now().Add(loginTimeout))
	return err
}

func protocolOf(header string) string {
	switch {
	case strings.HasPrefix(header, "AMQP") && strings.HasSuffix(header, "\x01\x00\x00"):
		return "AMQP 1.0"
	case strings.HasPrefix(header, "AMQP"):
		return "another version of AMQP"
	case strings.HasPrefix(header, "\x16\x03"):
		return "TLS"
	default:
		return "another protocol"
	}
}

func (s *session) greetNode(ctx context.Context, conn net.Conn, header []byte) error {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(greetingTimeout))
	if _, err := conn.Write(header); err != nil {
		return err
	}
	broker := &brokerConn{Conn: conn}
	frames := wire.NewReader(broker)
	frame, err := frames.Next(wire.MaxFrame)
	if err != nil {
		return fmt.Errorf("no AMQP greeting: %w", err)
	}
	method, d := frame.Method()
	start := d.Start()
	if method != wire.ConnectionStart || d.Err != nil {
		return fmt.Errorf("%w: connection.start was due", wire.ErrSyntax)
	}
	start.Mechanisms = strings.Join(slices.DeleteFunc(strings.Fields(start.Mechanisms), usesCertificate), " ")
	s.toApp.Add(start.Append(nil))
	s.broker, s.brokerFrames = broker, frames
	_ = conn.SetDeadline(time.Time{})
	return nil
}

// usesCertificate reports whether a SASL mechanism would log the app in by the
// sidecar's client certificate.
func usesCertificate(mechanism string) bool { return strings.EqualFold(mechanism, "EXTERNAL") }
