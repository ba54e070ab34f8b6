package push

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	dialTimeout = 2 * time.Second
	// idleTimeout is below that of common servers. A call on a connection that
	// the app is just closing would break, and look like a crash.
	idleTimeout = time.Second
)

// client keeps HTTP/1.1 connections to one URL. It follows no redirect, uses no
// proxy and repeats no request. Unlike an [http.Transport], which passes each call
// among three goroutines, it leaves the writing and the reading to its caller.
type client struct {
	address string
	opening []byte      // the lines that begin every request
	tls     *tls.Config // nil for http
	dial    func(ctx context.Context, network, address string) (net.Conn, error)

	mu   sync.Mutex
	idle []*connection // the latest to be used is last, so that spare ones time out
}

func newClient(url string) (*client, error) {
	request, err := http.NewRequest(http.MethodPost, url, nil)
	if err != nil {
		return nil, err
	}
	target := request.URL
	request.Header.Set("User-Agent", "antidote")
	if target.User != nil {
		password, _ := target.User.Password()
		request.SetBasicAuth(target.User.Username(), password)
	}
	var empty bytes.Buffer
	if err := request.Write(&empty); err != nil {
		return nil, err
	}
	c := &client{dial: new(net.Dialer).DialContext}
	c.opening = bytes.Replace(bytes.TrimSuffix(empty.Bytes(), []byte("\r\n")), []byte("\nContent-Length: 0\r\n"), []byte("\n"), 1)
	usualPort := "80"
	if target.Scheme == "https" {
		usualPort, c.tls = "443", &tls.Config{ServerName: target.Hostname()}
	}
	c.address = net.JoinHostPort(target.Hostname(), cmp.Or(target.Port(), usualPort))
	return c, nil
}

// connect returns a connection that closes, at the latest, when ctx ends.
func (c *client) connect(ctx context.Context) (*connection, error) {
	dialing, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	socket, err := c.dial(dialing, "tcp", c.address)
	if err != nil {
		return nil, err
	}
	stream := socket
	if c.tls != nil {
		secured := tls.Client(socket, c.tls)
		if err := secured.HandshakeContext(dialing); err != nil {
			_ = socket.Close()
			return nil, err
		}
		stream = secured
	}
	return newConnection(ctx, socket, stream), nil
}

// knock connects to the app as a call would, and hangs up.
func (c *client) knock(ctx context.Context) error {
	conn, err := c.connect(ctx)
	if err == nil {
		conn.close()
	}
	return err
}

// take returns a connection that the app is not known to have closed.
func (c *client) take(ctx context.Context) (*connection, error) {
	for conn := c.latestIdle(); conn != nil; conn = c.latestIdle() {
		if conn.expiry.Stop() && ctx.Err() == nil && conn.silent() {
			return conn, nil
		}
		conn.close()
	}
	return c.connect(ctx)
}

func (c *client) latestIdle() (conn *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if last := len(c.idle) - 1; last >= 0 {
		conn, c.idle[last], c.idle = c.idle[last], nil, c.idle[:last]
	}
	return conn
}

func (c *client) giveBack(conn *connection) {
	if !conn.reusable {
		conn.close()
		return
	}
	if conn.expiry == nil {
		conn.expiry = time.AfterFunc(idleTimeout, conn.close)
	} else {
		conn.expiry.Reset(idleTimeout)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idle = append(c.idle, conn)
}

func (c *client) closeIdle() {
	for conn := c.latestIdle(); conn != nil; conn = c.latestIdle() {
		conn.expiry.Stop()
		conn.close()
	}
}
