package rabbitmq

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/config"
)

const (
	// dialTimeout is how long one node has to accept a connection, and then a login.
	dialTimeout = 5 * time.Second
	maxFrame    = 128 << 10
	// The client gives a silent connection up after one and a half heartbeats, and the broker after two or three.
	heartbeat = 10 * time.Second
	// lockHeartbeat is that of the connection which holds locks, as other processes wait for those.
	lockHeartbeat = heartbeat / 2
)

// dialer connects to the nodes of one cluster. It reads its files each time.
type dialer struct {
	config config.Broker
	nodes  []amqp.URI
	next   atomic.Int64 // the node to try first: the last that answered
	tokens tokens
}

func newDialer(c config.Broker) (*dialer, error) {
	d := &dialer{config: c}
	for i, url := range c.URLs {
		// The parser's errors quote the URL, and so its password.
		uri, err := amqp.ParseURI(url)
		if err != nil {
			return nil, fmt.Errorf("broker.url: URL %d is not a valid AMQP URL", i+1)
		}
		d.nodes = append(d.nodes, uri)
	}
	if len(d.nodes) == 0 {
		return nil, errors.New("broker.url is not set")
	}
	return d, nil
}

func address(node amqp.URI) string { return net.JoinHostPort(node.Host, strconv.Itoa(node.Port)) }

// anyNode calls use with a connection to each node in turn, until it returns
// nil. The connection is then the caller's to close.
func (d *dialer) anyNode(ctx context.Context, use func(amqp.URI, net.Conn) error) error {
	var failures []error
	first := int(d.next.Load())
	for i := range d.nodes {
		index := (first + i) % len(d.nodes)
		node := d.nodes[index]
		conn, err := d.connect(ctx, node)
		if err == nil {
			if err = use(node, conn); err == nil {
				d.next.Store(int64(index))
				return nil
			}
			_ = conn.Close()
		}
		failures = append(failures, fmt.Errorf("RabbitMQ at %s: %w", address(node), err))
	}
	return errors.Join(failures...)
}

func (d *dialer) connect(ctx context.Context, node amqp.URI) (net.Conn, error) {
	tcp := &net.Dialer{Timeout: dialTimeout}
	if node.Scheme != "amqps" {
		return tcp.DialContext(ctx, "tcp", address(node))
	}
	settings, err := d.config.TLS.Load()
	if err != nil {
		return nil, err
	}
	return (&tls.Dialer{NetDialer: tcp, Config: settings}).DialContext(ctx, "tcp", address(node))
}

// session is a connection under antidote's own login.
type session struct {
	node   amqp.URI
	conn   *amqp.Connection
	socket *wire.RawConn
	token  token // as it was at the login
}

// hangUp closes the connection by the protocol, so that the broker reads the last acks, unless that takes too long.
func (s session) hangUp() {
	defer time.AfterFunc(closeTimeout, func() { _ = s.socket.Close() }).Stop()
	_ = s.conn.Close()
}

// login opens a connection under antidote's own login. Its name shows in the
// broker's list of connections.
func (d *dialer) login(ctx context.Context, name string, beat time.Duration, brake *wire.Brake) (s session, err error) {
	var password string
	if password, s.token, err = d.readPassword(); err != nil {
		return s, err
	}
	err = d.anyNode(ctx, func(node amqp.URI, conn net.Conn) (err error) {
		s.node = node
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		s.socket = wire.NewRawConn(conn, brake)
		s.conn, err = amqp.Open(s.socket, amqp.Config{
			SASL: d.mechanisms(node, password), Vhost: node.Vhost, Heartbeat: beat, FrameSize: maxFrame, Locale: "en_US",
			Properties: amqp.Table{"product": "antidote", "connection_name": name},
		})
		return loginError(ctx, err)
	})
	if accepted := s.token; err == nil {
		d.tokens.accepted.Store(&accepted)
	}
	return s, s.token.explain(err)
}

// conn10 is a connection by AMQP 1.0.
type conn10 struct {
	*amqp10.Conn
	cork *cork
}

// login10 is login by AMQP 1.0.
func (d *dialer) login10(life context.Context, name string) (opened *conn10, held token, err error) {
	password, held, err := d.readPassword()
	if err != nil {
		return nil, held, err
	}
	err = d.anyNode(life, func(node amqp.URI, conn net.Conn) (err error) {
		sasl := func(c *amqp10.Conn) (err error) {
			for _, m := range d.mechanisms(node, password) {
				if plain, is := m.(*amqp.PlainAuth); is {
					err = cmp.Or(err, amqp10.SASLTypePlain(plain.Username, plain.Password)(c))
				} else {
					err = cmp.Or(err, amqp10.SASLTypeExternal("")(c))
				}
			}
			return err
		}
		ctx, cancel := context.WithTimeout(life, dialTimeout)
		defer cancel()
		corked := &cork{Conn: conn, awaited: map[string]func(){}}
		client, err := amqp10.NewConn(ctx, corked, &amqp10.ConnOptions{
			SASLType: sasl, HostName: "vhost:" + node.Vhost, IdleTimeout: 2 * heartbeat, WriteTimeout: closeTimeout,
			Properties: map[string]any{"product": "antidote", "connection_name": name},
		})
		if err == nil {
			opened = &conn10{client, corked}
		}
		return err
	})
	return opened, held, held.explain(err)
}

// loginError tells a broker that hung up, or never answered, from one that refused.
func loginError(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("no answer to the login within %s", dialTimeout)
	}
	if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal.Code == amqp.FrameError {
		return errors.New("the connection closed before the login; is this the AMQP port, and does it want TLS?")
	}
	return err
}

// readPassword returns what broker.password_file holds, or nothing if that is not set.
func (d *dialer) readPassword() (password string, _ token, err error) {
	if d.config.PasswordFile != "" {
		password, err = config.ReadSecret(d.config.PasswordFile)
	}
	return password, parseToken(password), wrap(err, "broker.password_file")
}

// mechanisms falls back on the client certificate if the broker takes no password.
func (d *dialer) mechanisms(node amqp.URI, password string) []amqp.Authentication {
	if len(node.AuthMechanism) > 0 && strings.EqualFold(node.AuthMechanism[0], "external") {
		return []amqp.Authentication{&amqp.ExternalAuth{}}
	}
	plain := &amqp.PlainAuth{Username: cmp.Or(d.config.Username, node.Username), Password: cmp.Or(password, node.Password)}
	return []amqp.Authentication{plain, &amqp.ExternalAuth{}}
}
