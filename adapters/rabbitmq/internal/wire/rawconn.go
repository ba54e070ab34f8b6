package wire

import (
	"fmt"
	"net"
)

// RawConn lies under an amqp091-go client, and hands it each message with the
// properties moved into the body, for [SplitBody] to take out. Left to decode
// them itself, the client would lose their exact bytes, and drop the connection
// on every delivery of some that the broker accepts.
type RawConn struct {
	net.Conn
	frames *Reader
	buffer []byte
	unread []byte // the end of buffer
}

// NewRawConn wraps a connection to a broker on which nothing has been read.
func NewRawConn(conn net.Conn) *RawConn { return &RawConn{Conn: conn, frames: NewReader(conn)} }

func (c *RawConn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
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
	c.buffer = c.buffer[:0]
	for len(c.buffer) == 0 || c.frames.Ready() {
		frame, err := c.frames.Next(MaxFrame)
		if err != nil {
			return err
		}
		if frame.Type() != FrameHeader {
			c.buffer = append(c.buffer, frame...)
			continue
		}
		bodySize, properties, err := frame.ContentHeader()
		if err != nil {
			return err
		}
		moved := AppendLongString(nil, properties)
		c.buffer = AppendContentHeader(c.buffer, frame.Channel(), bodySize+uint64(len(moved)), []byte{0, 0})
		c.buffer = AppendBody(c.buffer, frame.Channel(), moved, MinFrameMax)
	}
	c.unread = c.buffer
	return nil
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
