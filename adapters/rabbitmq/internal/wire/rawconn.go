package wire

import (
	"fmt"
	"net"
	"runtime"
	"sync/atomic"
	"time"
)

// largeBody is the size from which one message more is worth a pause to avoid.
const largeBody = 1 << 20

// RawConn lies under an amqp091-go client, and hands it each message with the
// properties moved into the body, for [SplitBody] to take out. Left to decode
// them itself, the client would lose their exact bytes, and drop the connection
// on every delivery of some that the broker accepts.
type RawConn struct {
	net.Conn
	frames *Reader
	buffer []byte
	unread []byte // the end of buffer

	brake    *Brake
	next     Frame // is to follow unread, once the brake lets it
	large    bool  // the last message was
	unbraked int   // how many more bytes pass whatever the brake says

	idleAt atomic.Pointer[time.Time] // when the latest frame came, if it is a heartbeat
}

// IdleAfter reports whether the broker's latest frame is a heartbeat that came after a time, so that it lives and has nothing to say.
func (c *RawConn) IdleAfter(t time.Time) bool {
	at := c.idleAt.Load()
	return at != nil && at.After(t)
}

// NewRawConn wraps a connection to a broker on which nothing has been read.
func NewRawConn(conn net.Conn, brake *Brake) *RawConn {
	return &RawConn{Conn: conn, frames: NewReader(conn), brake: brake}
}

func (c *RawConn) Read(p []byte) (int, error) {
	for len(c.unread) == 0 {
		if err := c.fill(); err != nil {
			return 0, err
		}
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// fill waits for one frame, and takes all others that have come with it.
func (c *RawConn) fill() error {
	if c.buffer = c.buffer[:0]; len(c.next) > 0 {
		c.awaitRelease()
	}
	for len(c.buffer) == 0 || c.frames.Ready() {
		frame, err := c.frames.Next(MaxFrame)
		if err != nil {
			return err
		}
		if frame.Type() == FrameHeartbeat {
			c.idleAt.Store(new(time.Now()))
		} else if c.idleAt.Load() != nil {
			c.idleAt.Store(nil)
		}
		if c.unbraked > 0 {
			c.unbraked -= len(frame)
		} else if c.large && frame.Type() == FrameMethod || c.brake.holds(frame) != nil {
			c.next, c.large = append(c.next, frame...), false
			break
		}
		if frame.Type() != FrameHeader {
			c.buffer = append(c.buffer, frame...)
			continue
		}
		bodySize, properties, err := frame.ContentHeader()
		if err != nil {
			return err
		}
		c.large = bodySize >= largeBody
		moved := AppendLongString(nil, properties)
		c.buffer = AppendContentHeader(c.buffer, frame.Channel(), bodySize+uint64(len(moved)), []byte{0, 0})
		c.buffer = AppendBody(c.buffer, frame.Channel(), moved, MinFrameMax)
	}
	c.unread = c.buffer
	return nil
}

// awaitRelease leaves the socket unread while the brake holds the next frame, and then hands that on.
func (c *RawConn) awaitRelease() {
	// Whoever takes the last message may apply the brake, and on one core has yet to run.
	runtime.Gosched()
	if released := c.brake.holds(c.next); released != nil {
		select {
		case <-released:
		case <-time.After(c.brake.Longest):
			c.unbraked = unbrakedBytes
		}
		// The client would take the pause for the broker's silence. It sets its own deadline again after this frame.
		_ = c.SetReadDeadline(time.Now().Add(c.brake.Longest))
	}
	c.buffer, c.next = append(c.buffer, c.next...), c.next[:0]
}

// SplitBody takes apart the body of a message that came through a [RawConn].
func SplitBody(delivered []byte) (properties, body []byte) {
	d := Decoder{Rest: delivered}
	properties = d.LongString()
	if d.Err != nil {
		panic(fmt.Sprint("a message did not come through a RawConn: ", d.Err))
	}
	return properties, d.Rest
}
