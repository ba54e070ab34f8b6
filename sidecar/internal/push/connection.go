package push

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"time"
)

const (
	// maxReply is how much of a reply's body is read. A longer one costs its connection.
	maxReply = 64 << 10
	// maxReplyWithHead bounds a reply's headers too.
	maxReplyWithHead = 10 << 20
	// replyWait is how long a reply's body may lag its status, which alone decides.
	replyWait = time.Second
	// smallRequest fits in a socket's buffer, so writing it never waits for the app.
	smallRequest = 8 << 10
)

// connection carries one call at a time.
type connection struct {
	socket   net.Conn
	stream   net.Conn // the socket, or TLS over it
	unbind   func() bool
	expiry   *time.Timer // runs while it is idle
	request  []byte
	limited  io.LimitedReader
	replies  *bufio.Reader
	reusable bool // the last exchange left nothing unsent or unread
}

func newConnection(ctx context.Context, socket, stream net.Conn) *connection {
	c := &connection{socket: socket, stream: stream, limited: io.LimitedReader{R: stream}}
	c.replies = bufio.NewReaderSize(&c.limited, 1<<10)
	c.unbind = context.AfterFunc(ctx, func() { _ = socket.Close() })
	return c
}

func (c *connection) close() {
	c.unbind()
	// TLS says goodbye, and would wait for an app that has stopped reading.
	defer time.AfterFunc(replyWait, func() { _ = c.socket.Close() }).Stop()
	_ = c.stream.Close()
}

// silent reports whether the app has neither hung up nor sent anything since its
// last reply. A request sent to an app that has gone would count as a loss.
func (c *connection) silent() bool {
	if c.stream != c.socket {
		// With its deadline past, TLS yields only what it has read ahead.
		_ = c.stream.SetReadDeadline(time.Unix(1, 0))
		if _, err := c.replies.Peek(1); !errors.Is(err, os.ErrDeadlineExceeded) {
			return false
		}
	}
	return readWouldWait(c.socket)
}

// exchange sends the request's head with the body, and passes the reply to read.
// A write that fails is no error: an app may answer and hang up without reading,
// and if it has not answered, the reading fails too.
func (c *connection) exchange(body []byte, deadline time.Time, read func(*http.Response)) error {
	_ = c.stream.SetDeadline(deadline)
	if len(c.request)+len(body) <= smallRequest {
		c.request = append(c.request, body...)
		_, unsent := c.stream.Write(c.request)
		err := c.receive(read)
		c.reusable = c.reusable && unsent == nil
		return err
	}
	unsent := make(chan error)
	go func() {
		_, err := (&net.Buffers{c.request, body}).WriteTo(c.stream)
		unsent <- err
	}()
	err := c.receive(read)
	if err != nil {
		_ = c.socket.Close()
	}
	_ = c.stream.SetWriteDeadline(time.Now().Add(replyWait))
	if <-unsent != nil {
		c.reusable = false
	}
	return err
}

func (c *connection) receive(read func(*http.Response)) error {
	c.reusable, c.limited.N = false, maxReplyWithHead
	for {
		response, err := http.ReadResponse(c.replies, nil) //nolint:bodyclose // Close would read a body of any length
		if err != nil {
			return err
		}
		switched := response.StatusCode == http.StatusSwitchingProtocols
		if response.StatusCode/100 == 1 && !switched {
			continue
		}
		bodiless := response.Body == http.NoBody
		if !bodiless {
			_ = c.stream.SetReadDeadline(time.Now().Add(replyWait))
		}
		read(response)
		c.reusable = !switched && !response.Close && (bodiless || drained(response.Body)) && c.replies.Buffered() == 0
		return nil
	}
}

func drained(body io.Reader) bool {
	_, err := io.CopyN(io.Discard, body, maxReply)
	return errors.Is(err, io.EOF)
}
