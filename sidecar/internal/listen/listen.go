// Package listen accepts apps' connections for a broker's listener, and ends
// them when the sidecar stops.
package listen

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/internal/wait"
)

// maxConnections keeps an app that leaks connections from taking the descriptors
// and the memory that the sidecar needs for its own.
const maxConnections = 4096

// Server accepts apps' connections on one address.
type Server struct {
	socket   net.Listener
	listener door.Listener
	log      *zap.Logger
	gauge    prometheus.Gauge

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup
	open    atomic.Int64
	warning rate.Sometimes
	ended   wait.Signal
}

// Bind listens on the address. Connections wait until Serve, and are counted in the gauge.
func Bind(address string, listener door.Listener, gauge prometheus.Gauge, log *zap.Logger) (*Server, error) {
	socket, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	s := &Server{socket: socket, listener: listener, log: log, gauge: gauge, ended: wait.NewSignal(), warning: rate.Sometimes{Interval: time.Minute}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

// Serve starts to accept connections, and goes on through a drain: an app that
// is stopping may still need to connect and publish.
func (s *Server) Serve() {
	s.log.Info("listening", zap.Stringer("address", s.socket.Addr()))
	s.workers.Go(func() {
		wait.Retry(s.ctx, s.accept, func(err error) { s.log.Warn("cannot accept a connection", zap.Error(err)) })
	})
}

func (s *Server) accept() error {
	for {
		app, err := s.socket.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return err
		}
		if s.open.Load() >= maxConnections {
			s.warning.Do(func() {
				s.log.Warn("refusing connections while so many are open", zap.Int("connections", maxConnections))
			})
			_ = app.Close()
			continue
		}
		s.open.Add(1)
		s.gauge.Inc()
		s.workers.Go(func() { s.relay(app) })
	}
}

func (s *Server) relay(app net.Conn) {
	if err := s.listener.Relay(s.ctx, app); err != nil {
		s.log.Warn("ended an app's connection", zap.Stringer("app", app.RemoteAddr()), zap.Error(err))
	}
	s.gauge.Dec()
	s.open.Add(-1)
	s.ended.Wake()
}

// AwaitIdle waits until no app is connected, or ctx ends.
func (s *Server) AwaitIdle(ctx context.Context) {
	for s.open.Load() > 0 && ctx.Err() == nil {
		wait.For(ctx, s.ended)
	}
}

// Close hangs up on every app, and returns when their connections have ended.
func (s *Server) Close() {
	s.cancel()
	_ = s.socket.Close()
	s.workers.Wait()
}
