package jetstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/antidote-mq/antidote/adapters/jetstream/internal/listener"
	"github.com/antidote-mq/antidote/adapters/jetstream/internal/wire"
	"github.com/antidote-mq/antidote/internal/config"
)

var errLentLogin = errors.New("the server takes broker.tls.cert_file as a login, which the app would get in place of its own")

func (r *listenerAccount) Dial(ctx context.Context) (conn net.Conn, g listener.Greeting, err error) {
	err = anyNode(r.link.nodes, func(node *url.URL) error {
		conn, g, err = r.dialBare(ctx, node)
		return err
	})
	return conn, g, err
}

// dialBare connects as far as a client does before it logs in.
func (r *listenerAccount) dialBare(ctx context.Context, node *url.URL) (net.Conn, listener.Greeting, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	d := &dialer{ctx: ctx}
	socket, err := d.Dial("tcp", net.JoinHostPort(node.Hostname(), cmp.Or(node.Port(), strconv.Itoa(nats.DefaultPort))))
	if err != nil {
		return nil, listener.Greeting{}, err
	}
	conn := socket
	g, err := readGreeting(socket)
	if err == nil && (g.TLSRequired || wantsTLS(r.link.config, node)) {
		conn, err = r.secure(ctx, socket, node, g)
	}
	if !d.release() || err != nil {
		_ = socket.Close()
		return nil, g, cmp.Or(ctx.Err(), err)
	}
	return conn, g, nil
}

// readGreeting reads no further, as the server then waits for the client.
func readGreeting(socket net.Conn) (listener.Greeting, error) {
	f, err := wire.FromServer(socket).Next()
	switch {
	case err != nil:
		return listener.Greeting{}, fmt.Errorf("reading the server's INFO: %w", err)
	case f.Verb != wire.Info:
		return listener.Greeting{}, nats.ErrNoInfoReceived
	}
	return listener.ParseGreeting(f.Text)
}

func (r *listenerAccount) secure(ctx context.Context, socket net.Conn, node *url.URL, g listener.Greeting) (net.Conn, error) {
	if !g.TLSRequired && !g.TLSAvailable {
		return nil, nats.ErrSecureConnWanted
	}
	settings, err := r.link.config.TLS.Load()
	if err != nil {
		return nil, err
	}
	settings.ServerName = cmp.Or(settings.ServerName, node.Hostname())
	conn := tls.Client(socket, settings)
	if err := conn.HandshakeContext(ctx); err != nil {
		return nil, err
	}
	if len(settings.Certificates) == 0 || !g.TLSVerify || !g.AuthRequired {
		return conn, nil
	}
	return conn, r.checkCertificate(ctx, node, digest(g.ServerID, string(settings.Certificates[0].Certificate[0])))
}

// checkCertificate checks that the certificate alone logs no one in. A server
// that maps certificates to users ignores the login in a CONNECT.
func (r *listenerAccount) checkCertificate(ctx context.Context, node *url.URL, pairing string) error {
	if _, known := r.checked.Load(pairing); known {
		return nil
	}
	conn, err := dial(ctx, config.Broker{TLS: r.link.config.TLS}, &url.URL{Scheme: node.Scheme, Host: node.Host}, r.log)
	switch {
	case err == nil:
		conn.Close()
		return errLentLogin
	case errors.Is(err, nats.ErrAuthorization):
		r.checked.Store(pairing, true)
		return nil
	}
	return err
}
