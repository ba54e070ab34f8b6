package jetstream

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/adapters/jetstream/internal/wire"
	"github.com/antidote-mq/antidote/internal/wait"
)

// settlement is what a feed has yet to tell the server of a delivery.
type settlement struct {
	subject string
	word    []byte
	parts   []uint64 // to remove once the server has heard
}

// release ends the feed's hold on d. The caller has the source's mutex.
func (f *feed) release(d *delivery) {
	d.alive.Store(false)
	delete(f.held, d.receipt.Sequence)
	if d.tracked {
		f.rescuer.acks.noteHeld(d.receipt.Sequence, false)
	}
	if d.handed {
		f.source.handed--
	}
}

// dropHeld drops all that came from a consumer that is gone. The caller has the source's mutex.
func (f *feed) dropHeld() {
	for _, d := range f.held {
		f.release(d)
	}
	f.unsent = nil
}

func (f *feed) settle(d *delivery, word []byte, parts []uint64) {
	s := f.source
	s.mu.Lock()
	if !d.Alive() {
		s.mu.Unlock()
		return
	}
	if d.tracked {
		f.rescuer.acks.note(d.receipt, word)
	}
	f.release(d)
	conn, created, due := f.conn, f.created, settlement{d.ackSubject, word, parts}
	s.mu.Unlock()

	if conn == nil || len(parts) > 0 || conn.Publish(due.subject, word) != nil {
		f.keepUnsent(created, due)
		f.wake.Wake()
	}
	s.wake.Wake()
}

// Flush implements [broker.Outlet]. The server acts on an ack that it has read,
// whatever becomes of the connection.
func (f *feed) Flush(ctx context.Context) {
	const poll = time.Millisecond
	for ctx.Err() == nil {
		f.source.mu.Lock()
		conn, hasUnsent := f.conn, len(f.unsent)+f.sending > 0
		f.source.mu.Unlock()
		if conn == nil {
			return
		}
		if !hasUnsent {
			_ = conn.flush(ctx)
			return
		}
		wait.Sleep(ctx, poll)
	}
}

// keepUnsent keeps settlements for later, unless the consumer created then has been replaced.
func (f *feed) keepUnsent(created time.Time, due ...settlement) {
	f.source.mu.Lock()
	defer f.source.mu.Unlock()
	if f.created.Equal(created) {
		f.unsent = append(f.unsent, due...)
	}
}

// sendUnsent sends the settlements that were kept for later, and waits until the server has acted on each. From the
// first that it does not answer within timeout, they stay unsent.
func (f *feed) sendUnsent(ctx context.Context, timeout time.Duration) {
	f.source.mu.Lock()
	conn, created, unsent := f.conn, f.created, f.unsent
	if conn != nil {
		f.unsent, f.sending = nil, len(unsent)
	}
	f.source.mu.Unlock()
	if conn == nil || len(unsent) == 0 {
		return
	}
	defer f.source.update(func() { f.sending = 0 })
	// Once begun it is finished, though the source closes meanwhile.
	finishing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(closeTimeout, cancel) })()

	for i, due := range unsent {
		tell := func(ctx context.Context) ([]byte, error) {
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			return conn.request(ctx, due.subject, due.word)
		}
		if _, err := repeatUntilAnswered(finishing, tell); err != nil {
			f.keepUnsent(created, unsent[i:]...)
			return
		}
		for _, part := range due.parts {
			if err := conn.deleteMessage(finishing, f.name.stream, part); err != nil {
				f.source.queue.log.Warn("cannot remove a part of a settled message",
					zap.String("stream", f.name.stream), zap.Uint64("stream_sequence", part), zap.Error(err))
			}
		}
	}
}

// giveBack has what is unsettled delivered again, at once and in order.
func (f *feed) giveBack() {
	s := f.source
	f.sendUnsent(s.ctx, requestTimeout)
	s.mu.Lock()
	conn, name, subjects := f.conn, consumerName{f.name.stream, f.config.Durable}, f.ackSubjects()
	f.dropHeld()
	s.mu.Unlock()
	if conn != nil && len(subjects) > 0 {
		// A server that finds only ended pulls for a redelivery puts it last. It drops those pulls when asked about the consumer.
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		_, _ = conn.consumerInfo(ctx, name)
	}
	publishAll(conn, subjects, wordNak)
}

// ackSubjects lists those of what is held, in the stream's order. The caller has the source's mutex.
func (f *feed) ackSubjects() []string {
	subjects := make([]string, 0, len(f.held)+1)
	for _, sequence := range slices.Sorted(maps.Keys(f.held)) {
		subjects = append(subjects, f.held[sequence].ackSubject)
	}
	return subjects
}

// publishAll says the same word on each ack subject. If the connection fails it gives up, and the ack wait does the
// rest.
func publishAll(conn *connection, subjects []string, word []byte) {
	for _, subject := range subjects {
		if conn == nil || conn.Publish(subject, word) != nil {
			return
		}
	}
}

// keepAlive keeps the messages that are held from being redelivered. It also keeps a consumer
// with an InactiveThreshold from being deleted, but only while an app wants messages or
// antidote has stopped it. A consumer that its app has abandoned expires.
func (f *feed) keepAlive(ctx context.Context) {
	const shortest = 10 * time.Millisecond
	var due <-chan time.Time
	for {
		select {
		case <-due:
		case <-f.retime:
		case <-ctx.Done():
			return
		}
		f.source.mu.Lock()
		conn, config, subjects, idle, group := f.conn, f.config, f.ackSubjects(), f.asked() == 0, f.group()
		wanted := f.source.window > 0 || f.source.queue.keepAlive.Load()
		f.source.mu.Unlock()

		deadlines := append([]time.Duration{config.AckWait}, config.BackOff...)
		if config.InactiveThreshold > 0 {
			deadlines = append(deadlines, config.InactiveThreshold)
		}
		if config.InactiveThreshold > 0 && (wanted || len(subjects) > 0) {
			subjects = append(subjects, wire.IdleSubject(f.name.String()))
			// Until it restarts, a server takes no ack as activity if the threshold was added to an existing consumer.
			// It takes a pull, and one that has expired on arrival brings no message. With last-per-subject it could skip one.
			if conn != nil && idle && config.DeliverPolicy != jetstream.DeliverLastPerSubjectPolicy {
				_ = conn.pull(f.name, conn.newInbox(), wire.Pull{Batch: 1, Expires: time.Nanosecond, Group: group})
			}
		}
		publishAll(conn, subjects, wordInProgress)
		due = time.After(max(slices.Min(deadlines)/4, shortest))
	}
}
