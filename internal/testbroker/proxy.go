package testbroker

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// Proxy relays TCP on loopback, so that a test can take a broker away from one client.
type Proxy struct {
	Addr string

	target string
	relays sync.WaitGroup
	sent   tally
	// silences counts the calls of Silence. A connection that is older than one passes nothing.
	silences atomic.Int64
	lose     atomic.Pointer[string]
	last     atomic.Pointer[string]
	tap      atomic.Pointer[func(io.Reader)]

	mu     sync.Mutex
	closed bool
	era    context.Context // of the connections made since the last cut
	cut    context.CancelFunc
}

// NewProxy starts an open proxy to addr. For a broker that is not there yet,
// call Close before starting the client.
func NewProxy(t testing.TB, addr string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", loopbackAddr(0))
	must(t, "start a proxy", err)
	p := &Proxy{Addr: listener.Addr().String(), target: addr}
	p.era, p.cut = context.WithCancel(context.Background())
	p.relays.Go(func() { p.accept(listener) })
	t.Cleanup(func() {
		_ = listener.Close()
		p.Close()
		p.relays.Wait()
	})
	return p
}

// Cut breaks every connection. New ones are served, unless the proxy is closed.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut()
	p.era, p.cut = context.WithCancel(context.Background())
}

// Close breaks every connection, and hangs up on new ones until Open.
func (p *Proxy) Close() {
	p.setClosed(true)
	p.Cut()
}

// Open serves new connections again.
func (p *Proxy) Open() {
	p.setClosed(false)
}

// Silence leaves every connection half open: it passes nothing more, and does not close. New ones are served.
func (p *Proxy) Silence() { p.silences.Add(1) }

// SilenceAfter is Silence, once the next write of a client that holds the text has passed.
func (p *Proxy) SilenceAfter(text string) { p.last.Store(&text) }

// Lose drops the next write of a client that holds the text.
func (p *Proxy) Lose(text string) { p.lose.Store(&text) }

// Tap calls read, for each new connection, with all that its client sends.
func (p *Proxy) Tap(read func(sent io.Reader)) { p.tap.Store(&read) }

// valve is one direction of a connection.
type valve struct {
	io.Writer
	drops func([]byte) bool
}

func (v valve) Write(data []byte) (int, error) {
	if v.drops(data) {
		return len(data), nil
	}
	return v.Writer.Write(data)
}

// Sent counts the bytes that clients have sent to the broker.
func (p *Proxy) Sent() int { return int(p.sent.Load()) }

// tally counts the bytes that are written to it.
type tally struct{ atomic.Int64 }

func (t *tally) Write(p []byte) (int, error) {
	t.Add(int64(len(p)))
	return len(p), nil
}

func (p *Proxy) setClosed(closed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = closed
}

func (p *Proxy) accept(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		p.mu.Lock()
		closed, era := p.closed, p.era
		p.mu.Unlock()
		if closed {
			_ = client.Close()
			continue
		}
		p.relays.Go(func() { p.relay(era, client) })
	}
}

// relay copies both ways until either side hangs up or the era ends.
func (p *Proxy) relay(era context.Context, client net.Conn) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(era, "tcp", p.target)
	if err != nil {
		return
	}
	defer server.Close()
	ctx, hangUp := context.WithCancel(era)
	silences := p.silences.Load()
	silent := func([]byte) bool { return p.silences.Load() != silences }
	lost := func(data []byte) bool {
		if silent(data) || takeIfIn(data, &p.lose) {
			return true
		}
		if takeIfIn(data, &p.last) {
			p.Silence()
		}
		return false
	}
	sent := io.TeeReader(client, &p.sent)
	if read := p.tap.Load(); read != nil {
		tapped, tap := io.Pipe()
		defer tap.Close()
		sent = io.TeeReader(sent, tap)
		p.relays.Go(func() { (*read)(tapped) })
	}
	p.relays.Go(func() {
		// The broker does not learn that a client has given a silent connection up.
		if _, _ = io.Copy(valve{server, lost}, sent); !silent(nil) {
			hangUp()
		}
	})
	p.relays.Go(func() {
		defer hangUp()
		_, _ = io.Copy(valve{client, silent}, server)
	})
	<-ctx.Done()
}

// takeIfIn reports whether data holds an awaited text, which is then no longer awaited.
func takeIfIn(data []byte, awaited *atomic.Pointer[string]) bool {
	text := awaited.Load()
	return text != nil && bytes.Contains(data, []byte(*text)) && awaited.CompareAndSwap(text, nil)
}
