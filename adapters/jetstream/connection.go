package jetstream

import (
	"context"
	"crypto/rand"
	"strconv"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/antidote-mq/antidote/internal/wait"
)

// connection is a client, as one queue or one shared job uses it. Each has inboxes
// of its own, so that a login which may read one queue's replies reads no other's.
type connection struct {
	*client
	inboxes string // begins their subjects, with the last dot

	pending  sync.Mutex // is taken after the client's mutex
	replies  *nats.Subscription
	requests map[string]*request // by the subject of their replies
	serial   uint64
	released bool
}

// request is a message that has been sent, and the replies that have not been read.
type request struct {
	conn           *connection
	subject, inbox string
	arrived        wait.Signal

	// Under the connection's mutex.
	replies []*nats.Msg
	err     error
}

func (c *connection) newInbox() string { return c.inboxes + rand.Text() }

// post sends m as a request, which the caller must close.
func (c *connection) post(m *nats.Msg) (*request, error) {
	r, err := c.register(m.Subject)
	if err != nil {
		return nil, err
	}
	if err := c.PublishMsg(&nats.Msg{Subject: m.Subject, Reply: r.inbox, Header: m.Header, Data: m.Data}); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (c *connection) register(subject string) (*request, error) {
	c.pending.Lock()
	defer c.pending.Unlock()
	if c.released {
		return nil, errClosed
	}
	if c.replies == nil {
		sub, err := c.Subscribe(c.newInbox()+".*", c.receive)
		if err == nil {
			// Past its own limits, the client would drop replies.
			err = sub.SetPendingLimits(-1, -1)
		}
		if err != nil {
			return nil, err
		}
		c.replies = sub
	}
	c.serial++
	inbox := strings.TrimSuffix(c.replies.Subject, "*") + strconv.FormatUint(c.serial, 36)
	c.requests[inbox] = &request{conn: c, subject: subject, inbox: inbox, arrived: wait.NewSignal()}
	return c.requests[inbox], nil
}

// release ends the subscription to replies, and fails the requests that wait or come later.
func (c *connection) release() {
	c.pending.Lock()
	defer c.pending.Unlock()
	c.released = true
	c.unsubscribe(errClosed)
}

// unsubscribe ends the subscription to replies, and fails the requests that wait. The caller has the mutex.
func (c *connection) unsubscribe(cause error) {
	_ = c.replies.Unsubscribe() // It fails only if there is none.
	c.replies = nil
	for _, r := range c.requests {
		r.err = cause
		r.arrived.Wake()
	}
}

func (c *connection) receive(m *nats.Msg) {
	c.pending.Lock()
	defer c.pending.Unlock()
	if r := c.requests[m.Subject]; r != nil {
		if len(m.Data) == 0 && statusOf(m).code == statusNoResponders {
			r.err = nats.ErrNoResponders
		} else {
			r.replies = append(r.replies, m)
		}
		r.arrived.Wake()
	}
}

// deny fails the requests that need a subject which the server has denied, and reports whether there were any.
func (c *connection) deny(subject string, cause error) (found bool) {
	c.pending.Lock()
	defer c.pending.Unlock()
	if c.replies != nil && c.replies.Subject == subject {
		c.unsubscribe(cause)
		return true
	}
	for _, r := range c.requests {
		if r.subject == subject {
			r.err, found = cause, true
			r.arrived.Wake()
		}
	}
	return found
}

// next waits for a reply. It returns one that has come even if ctx has ended.
func (r *request) next(ctx context.Context) (*nats.Msg, error) {
	var ended error
	for {
		if m, err := r.take(); m != nil || err != nil {
			return m, err
		} else if ended != nil {
			return nil, ended
		}
		select {
		case <-r.arrived:
		case <-r.conn.closed:
			ended = r.conn.lost()
		case <-ctx.Done():
			ended = ctx.Err()
		}
	}
}

func (r *request) take() (*nats.Msg, error) {
	r.conn.pending.Lock()
	defer r.conn.pending.Unlock()
	if len(r.replies) == 0 {
		return nil, r.err
	}
	m := r.replies[0]
	r.replies = r.replies[1:]
	return m, nil
}

func (r *request) close() {
	r.conn.pending.Lock()
	defer r.conn.pending.Unlock()
	delete(r.conn.requests, r.inbox)
}

// request returns the body of the first reply.
func (c *connection) request(ctx context.Context, subject string, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	r, err := c.post(&nats.Msg{Subject: subject, Data: body})
	if err != nil {
		return nil, err
	}
	defer r.close()
	reply, err := r.next(ctx)
	if err != nil {
		return nil, c.explain(err)
	}
	return reply.Data, nil
}
