package relay

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"time"
)

// brokerConn is a session's connection to the broker. Its reading fails once the broker has been silent for too long.
// The app cannot be left to notice that, as it takes the retries that the relay delivers for signs of the broker's life.
type brokerConn struct {
	net.Conn
	heartbeat atomic.Int64 // the time that the app and the broker have agreed on, or zero
	stopped   atomic.Bool
}

func (c *brokerConn) hasHeartbeats() bool { return c.heartbeat.Load() > 0 }

func (c *brokerConn) Read(p []byte) (int, error) {
	patience := 2 * time.Duration(c.heartbeat.Load())
	if patience > 0 {
		_ = c.SetReadDeadline(time.Now().Add(patience))
	}
	// This comes second, as the deadline may have replaced that of stopReading.
	if c.stopped.Load() {
		return 0, net.ErrClosed
	}
	n, err := c.Conn.Read(p)
	if patience > 0 && errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("it has sent nothing for %s, which is two heartbeats", patience)
	}
	return n, err
}

// stopReading ends a read that is under way, and refuses later ones.
func (c *brokerConn) stopReading() {
	c.stopped.Store(true)
	_ = c.SetReadDeadline(time.Now())
}
