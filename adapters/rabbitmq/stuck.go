package rabbitmq

import (
	"time"

	"go.uber.org/zap"
)

// After an error on one channel, RabbitMQ ends the whole connection. First it waits for the other channels, 3 s for each,
// and one that is calling a node that has just died uses all of that time. Meanwhile the broker sends heartbeats and
// answers nothing. Opening a channel needs no queue, disk or other node, so it tells such a connection from a slow call.

const (
	// slowCall is how long a call waits before its connection is checked.
	slowCall = 2 * time.Second
	// stuckAfter is how long the broker then has to open a channel, at least.
	stuckAfter, stuckPoll = 3 * time.Second, 500 * time.Millisecond
)

// dropIfStuck closes the connection if the broker sends only heartbeats when asked for a channel, so that calls fail and the
// next one dials. It suits only a link that does not publish, as an alarm blocks those in the same way.
func (l *link) dropIfStuck() {
	if !l.checking.TryLock() {
		return
	}
	defer l.checking.Unlock()
	s, asked := l.current(), time.Now()
	if s.conn == nil {
		return
	}
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		if ch, err := s.conn.Channel(); err == nil {
			_ = ch.Close()
		}
	}()
	for patience := stuckAfter; ; patience = stuckPoll {
		select {
		case <-answered:
			return
		case <-time.After(patience):
		}
		if s.socket.IdleAfter(asked) {
			l.vhost.log.Warn("the broker has stopped answering on a connection; making a new one", zap.String("node", address(s.node)))
			_ = s.socket.Close()
			return
		}
	}
}
