package jetstream

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/internal/broker"
)

// answerWait is how long a plain subscriber has to confirm a notice. It need not.
const answerWait = time.Second

// Send makes a request, which a stream or a subscriber confirms by answering.
func (a *account) Send(ctx context.Context, n broker.Notice) error {
	conn, err := a.link.current(ctx)
	if err != nil {
		return err
	}
	m, err := noticeMessage(n)
	if err != nil {
		return fmt.Errorf("%w: %w", broker.ErrUndeliverable, err)
	}
	covering, err := conn.streamNames(ctx, n.To)
	if err != nil {
		return fmt.Errorf("looking for a stream on the subject: %w", err)
	}
	toStream := len(covering) > 0
	if err = conn.sendNotice(ctx, m, toStream); errors.Is(err, errIDHeld) {
		m.Header.Set(jetstream.MsgIDHeader, anotherID(n.ID))
		err = conn.sendNotice(ctx, m, toStream)
	}
	return err
}

// sendNotice waits for the word of the stream on the subject, if there is one,
// whatever other subscribers answer first.
func (c *connection) sendNotice(ctx context.Context, m *nats.Msg, toStream bool) error {
	wait := answerWait
	if toStream {
		wait = requestTimeout
	}
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	r, err := c.post(m)
	if err == nil {
		defer r.close()
		_, err = r.nextPubAck(waiting)
	}
	for toStream && errors.Is(err, errNotPubAck) {
		_, err = r.nextPubAck(waiting)
	}
	switch {
	case errors.Is(err, errNotPubAck):
		return nil // A subscriber has answered.
	case errors.Is(err, nats.ErrNoResponders) && !toStream:
		return fmt.Errorf("%w: no stream or subscriber has the subject", broker.ErrUndeliverable)
	case refused(err), denied(err),
		errors.Is(err, nats.ErrMaxPayload), errors.Is(err, nats.ErrBadHeaderMsg), errors.Is(err, nats.ErrBadSubject):
		return fmt.Errorf("%w: %w", broker.ErrUndeliverable, err)
	case !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil:
		return err
	case toStream:
		return errors.New("the stream on the subject does not answer")
	}
	// The silence says that the notice has gone out only if the server has read it.
	if err := c.flush(ctx); err != nil {
		return err
	}
	return broker.ErrUnconfirmed
}

// noticeMessage returns a notice as a message, without the headers that a server acts on. With its old Nats-Msg-Id, a
// stream could take a returned message for a repeat, and drop it.
func noticeMessage(n broker.Notice) (*nats.Msg, error) {
	m := &nats.Msg{Subject: n.To, Header: nats.Header{}, Data: n.JSON}
	keep := func(name string) bool {
		return !strings.HasPrefix(name, "Nats-") && !strings.EqualFold(name, "Reply-To")
	}
	if n.Returned == nil {
		m.Header.Set("Content-Type", "application/json")
	} else {
		h, err := decodeHead(n.Returned.Head)
		if err != nil {
			return nil, err
		}
		m.Data = n.Returned.Body
		for _, f := range h.headers() {
			if keep(f.Name) {
				m.Header.Add(f.Name, f.Text)
			}
		}
	}
	for _, f := range n.Headers {
		if keep(f.Name) {
			m.Header.Set(f.Name, f.Text)
		}
	}
	m.Header.Set(jetstream.MsgIDHeader, n.ID)
	return m, nil
}
