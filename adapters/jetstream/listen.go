package jetstream

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/adapters/jetstream/internal/listener"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/door"
)

// answerWaits are the waits after each try of a test request. In a cluster the first
// answer can be lost, as it may come before the news of its inbox.
var answerWaits = []time.Duration{100 * time.Millisecond, 400 * time.Millisecond, 2 * time.Second}

// Listener implements [door.Listening].
func (a *account) Listener(h door.Host) door.Listener {
	l := listener.New(&listenerAccount{account: a}, h, a.log)
	a.listener.Store(l)
	return l
}

// listenerAccount implements [listener.Account].
type listenerAccount struct {
	*account
	checked sync.Map // pairings of a server and a certificate that it does not take as a login
}

func (r *listenerAccount) Domain() string { return r.link.config.Domain }

func (r *listenerAccount) Inspect(ctx context.Context, name string) (info jetstream.ConsumerInfo, err error) {
	user, err := parseQueueName(name)
	if err != nil {
		return info, err
	}
	conn, err := r.link.current(ctx)
	if err != nil {
		return info, err
	}
	// Not r.Queue, which would keep every name that an app has ever used.
	q := &queue{user: user}
	if info, err = conn.consumerInfo(ctx, user); err != nil {
		return info, q.userError(err)
	}
	return info, q.checkConsumer(info.Config)
}

func (r *listenerAccount) Answered(ctx context.Context, ask func(inbox string)) (bool, error) {
	conn, err := r.link.current(ctx)
	if err != nil {
		return false, err
	}
	inbox, err := conn.SubscribeSync(conn.newInbox())
	if err != nil {
		return false, fmt.Errorf("subscribing for a probe: %w", err)
	}
	defer func() { _ = inbox.Unsubscribe() }()
	if err := conn.flush(ctx); err != nil {
		return false, err
	}
	for _, wait := range answerWaits {
		ask(inbox.Subject)
		waiting, cancel := context.WithTimeout(ctx, wait)
		_, err := inbox.NextMsgWithContext(waiting)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return err == nil, err
		}
	}
	// Silence means nothing unless this connection is heard from.
	if err := conn.flush(ctx); err != nil {
		return false, err
	}
	answers, _, err := inbox.Pending()
	return answers > 0, err
}

func (*listenerAccount) View(from broker.Delivery) listener.Message {
	d := from.(*delivery)
	h, body := d.shown()
	receipt := d.receipt
	receipt.Sequence, receipt.Stored = h.sequence, h.time.UnixNano()
	return listener.Message{Subject: h.subject, Header: h.block, Body: body, Receipt: receipt, Copy: d.copy != nil}
}

// Confirm sends the ack again, which is harmless, and waits for the server's answer.
func (*listenerAccount) Confirm(ctx context.Context, from broker.Delivery) error {
	d := from.(*delivery)
	d.feed.source.mu.Lock()
	conn, subject := d.feed.conn, d.ackSubject
	d.feed.source.mu.Unlock()
	if d.Alive() || conn == nil {
		return errors.New("the ack has not been sent")
	}
	_, err := conn.request(ctx, subject, wordAck)
	return err
}
